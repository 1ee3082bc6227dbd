"""The built-in stages. Each says what it reads, checks and sizes its work, and imports torch only when it runs."""
