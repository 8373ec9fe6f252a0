collect_ignore = ["test_hooks.py"]  # `make test-frameworks` names it, and so runs it
