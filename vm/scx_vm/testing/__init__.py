"""The pytest plugin: `plugin` on the host hands each `batch` of tests to a guest's `worker`."""
