import pytest

from cdc_assets.steps.sync import sync


@pytest.mark.parametrize("suffix", ["", "_changes"])
@pytest.mark.parametrize("change", ["ALTER TABLE t ADD n INT", "INSERT INTO t VALUES (2)"])
def test_a_table_that_took_the_place_of_ours_is_left_alone(pipeline, s3, suffix, change):
    glue, database = s3.client("glue"), pipeline.database + suffix
    pipeline.configure(catalog={"url": "glue://us-east-1"})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1)")
    glue.delete_table(DatabaseName=database, Name="t")
    storage = {"Columns": [{"Name": "theirs", "Type": "string"}], "Location": "s3://theirs/t"}
    glue.create_table(DatabaseName=database, TableInput={"Name": "t", "StorageDescriptor": storage})
    theirs = glue.get_table(DatabaseName=database, Name="t")["Table"]
    pipeline.run(change)
    faults = sync(pipeline.lake()).faults
    assert glue.get_table(DatabaseName=database, Name="t")["Table"] == theirs
    assert glue.get_partitions(DatabaseName=database, TableName="t")["Partitions"] == []
    assert "not this lake's" in str(faults[0])
