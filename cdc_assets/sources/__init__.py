"""Sources, the capture loop and the DDL applier."""
