"""Dagster resources."""

from cdc_assets.resources.cdc import CdcResource
from cdc_assets.resources.translator import CdcAsset, CdcTranslator

__all__ = ["CdcAsset", "CdcResource", "CdcTranslator"]
