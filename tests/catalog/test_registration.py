"""What a run finds missing in a catalog."""


def test_a_wiped_catalog_gets_the_tables_of_databases_not_picked(pipeline, s3, monkeypatch):
    monkeypatch.setattr("cdc_assets.catalog.registration._AUDITED", 0)
    glue, database = s3.client("glue"), f"{pipeline.database}_changes"
    pipeline.configure(lake={"url": s3.bucket()}, catalog={"url": "glue://us-east-1"})
    other = f"{pipeline.database}_other"
    pipeline.configure({"include": [f"{pipeline.database}.*", f"{other}.*"]})
    pipeline.run(f"CREATE DATABASE {other};\nCREATE TABLE {other}.v (id INT PRIMARY KEY)")
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nCREATE TABLE u (id INT PRIMARY KEY)")
    for name in (database, f"{other}_changes"):
        glue.delete_database(Name=name)
    # A trial leaves its database behind.
    glue.create_database(DatabaseInput={"Name": database})
    pipeline.sync()
    tables = glue.get_tables(DatabaseName=database)["TableList"]
    assert {each["Name"] for each in tables} == {"t", "u"}
