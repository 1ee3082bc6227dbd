"""`ray start`, without the API server, which would ask the clouds' metadata addresses."""

from ray._private.node import Node
from ray.scripts.scripts import main

if __name__ == "__main__":
    Node.start_api_server = lambda *_, **__: None
    main()
