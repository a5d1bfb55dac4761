"""HiveServer2's protocol and HiveQL."""
