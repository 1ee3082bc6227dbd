"""One file for each stage: what it reads, its checks, its size and its work. Each imports torch only when it runs."""
