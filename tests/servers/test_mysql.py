import pytest

from tests.servers.mysql import start


@pytest.mark.parametrize("version", ["8.4", pytest.param("mariadb", marks=pytest.mark.system)])
def test_a_server_keeps_its_temporary_tables_where_no_other_deletes_them(version, tmp_path):
    with start(version, tmp_path) as server:
        assert server.sql("SELECT @@tmpdir") == [(str(tmp_path),)]
