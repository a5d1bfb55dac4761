"""Settings of the stores on Google Cloud and Azure."""

from pydantic import SecretStr

from cdc_assets.config.base import LocalPath, Section


class GcsSettings(Section):
    """How to reach Google Cloud Storage. Without a login: Application Default Credentials."""

    endpoint_url: str | None = None
    # A service account's key, as JSON.
    credentials_file: LocalPath | None = None
    access_token: SecretStr | None = None


class AzureSettings(Section):
    """How to reach Azure Storage. Without a login: AZURE_STORAGE_*, or DefaultAzureCredential."""

    endpoint_url: str | None = None
    account_key: SecretStr | None = None
    sas_token: SecretStr | None = None
