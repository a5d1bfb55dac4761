"""`sync --follow`: the steps of `sync`, run continuously."""
