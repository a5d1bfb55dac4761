"""What a run finds missing in a catalog."""


def test_a_lost_database_gets_all_its_tables_though_it_was_not_picked(pipeline, s3, monkeypatch):
    monkeypatch.setattr("cdc_assets.catalog.registration._AUDITED", 0)
    glue, database = s3.client("glue"), f"{pipeline.database}_changes"
    pipeline.configure(lake={"url": s3.bucket()}, catalog={"url": "glue://us-east-1"})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nCREATE TABLE u (id INT PRIMARY KEY)")
    glue.delete_database(Name=database)
    pipeline.sync()
    tables = glue.get_tables(DatabaseName=database)["TableList"]
    assert {each["Name"] for each in tables} == {"t", "u"}
