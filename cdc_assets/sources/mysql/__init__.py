"""MySQL and MariaDB as a source: capture, snapshots, cascades, repair and verify."""
