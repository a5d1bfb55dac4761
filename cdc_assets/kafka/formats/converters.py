"""Reading what Kafka Connect's converters write: JSON, and a registry's Avro or JSON Schema."""

import json
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import SecretStr

from cdc_assets.kafka.formats.avro_binary import Transcoder, expanded
from cdc_assets.kafka.formats.columns import UNFIT, only, utf8
from cdc_assets.kafka.formats.connect_schemas import from_avro, from_json_schema
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.writing import literal
from cdc_assets.kafka.messages import Ints, Mask, grouped, mask, subset
from cdc_assets.kafka.registry import FRAME_BYTES, RegisteredSchema, Registry, schema_ids
from cdc_assets.model.arrow import from_numpy

NOT_ITS_SCHEMA = "it is not an Avro record of its schema"
NO_REGISTRY = "it is in a schema registry's framing, so set schema_registry"
_WRAPPER = {"schema": "shared", "payload": "json"}


@dataclass
class Payloads:
    """Keys or values as JSON, with their schemas as Kafka Connect's JSON converter has them."""

    # Null for a message that is null or cannot be decoded.
    text: pa.Array
    documents: Documents
    # Dictionary-encoded, and null for a message that has none.
    schema: pa.Array
    # The messages that cannot be decoded, and why.
    faults: list[tuple[Ints, str]] = field(default_factory=list)

    @property
    def nulls(self) -> Mask:
        """The tombstones, as older converters of Kafka Connect wrote them."""
        return mask(pc.equal(self.text, "null"))


@dataclass(frozen=True)
class _Decoder:
    schema: str | None
    # None for JSON.
    avro: Transcoder | None


class Converter:
    """Decodes each message by its own first byte: a registry's frame begins with a zero."""

    def __init__(self, url: SecretStr | None) -> None:
        self.registry = Registry(url) if url else None
        self._decoders: dict[int, _Decoder | str] = {}

    def payloads(self, values: pa.Array) -> Payloads:
        numbers = schema_ids(values)
        if (numbers < 0).all():
            return _unwrapped(utf8(values))
        groups = grouped(np.ones(len(values), np.bool_), from_numpy(numbers))
        texts, schemas, faults = [], [], []
        for group in groups:
            own, number = subset(values, group), int(numbers[group[0]])
            if number < 0:
                found = _unwrapped(utf8(own))
                texts.append(found.text)
                schemas.append(found.schema)
                continue
            decoder = self._decoder(number)
            if isinstance(decoder, str):
                faults.append((group, decoder))
                decoder, text = _Decoder(None, None), pa.nulls(len(group), pa.string())
            elif decoder.avro:
                text = utf8(decoder.avro.to_json(own, FRAME_BYTES))
                faults.append((group[mask(text.is_null())], NOT_ITS_SCHEMA))
            else:
                text = utf8(pc.binary_replace_slice(own, 0, FRAME_BYTES, b""))
                if self.registry is None:
                    faults.append((group[~Documents(text).objects], NO_REGISTRY))
            texts.append(text)
            shared = pa.array([decoder.schema], pa.string()).dictionary_encode()
            schemas.append(shared.take(from_numpy(np.zeros(len(group), np.int32))))
        if len(groups) == 1:
            return Payloads(texts[0], Documents(texts[0]), schemas[0], faults)
        order = from_numpy(np.argsort(np.concatenate(groups)))
        text, schema = (pa.concat_arrays(each).take(order) for each in (texts, schemas))
        return Payloads(text, Documents(text), schema, faults)

    def _decoder(self, number: int) -> _Decoder | str:
        """Prepare for a schema's messages, or say why they cannot be read."""
        if self.registry is None:
            return _Decoder(None, None)
        if number not in self._decoders:
            self._decoders[number] = _decoder(self.registry, number)
        return self._decoders[number]


def registered(registry: Registry, number: int) -> RegisteredSchema | str:
    """Fetch a schema, or say why its messages cannot be read."""
    if (found := registry.schema(number)) is None:
        # Apicurio's ids of eight bytes begin with four zeros.
        hint = "" if number else ". Apicurio's converter needs as-confluent=true"
        return f"schema_registry has no schema with its id, {number}{hint}"
    if found.type not in ("AVRO", "JSON"):
        return f"its schema is {found.type}, and only Avro and JSON Schema are read"
    return found


def malformed(number: int) -> str:
    return f"its schema, {number}, is malformed or recursive, or refers to a missing one"


def _decoder(registry: Registry, number: int) -> _Decoder | str:
    if isinstance(found := registered(registry, number), str):
        return found
    try:
        schemas = list(map(json.loads, found.texts))
        if found.type == "AVRO":
            schema = expanded(*schemas)
            return _Decoder(literal(from_avro(schema)), Transcoder(schema))
        connect = from_json_schema(schemas[-1])
        return _Decoder(literal(connect) if connect else None, None)
    except (*UNFIT, AttributeError, StopIteration):
        return malformed(number)


def _unwrapped(text: pa.Array) -> Payloads:
    """Take the JSON converter's {"schema": ..., "payload": ...} apart, where a message is that."""
    documents = Documents(text)
    found = documents.fields(_WRAPPER)
    schema = found["schema"]
    wrapped = documents.objects_of(_WRAPPER)
    if wrapped.any():
        # A row may have two columns of these names. A schema is null, or an object with a type.
        kinds = Documents(schema.dictionary).fields({"type": "text"})["type"]
        wrapped &= mask(schema.is_null()) | mask(kinds.is_valid().take(schema.indices))
    schema = pa.DictionaryArray.from_arrays(only(schema.indices, wrapped), schema.dictionary)
    if not wrapped.any():
        return Payloads(text, documents, schema)
    payload = found["payload"].fill_null("null")
    text = payload if wrapped.all() else pc.if_else(wrapped, payload, text)
    return Payloads(text, Documents(text), schema)
