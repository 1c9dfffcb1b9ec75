//! The profile format as a JSON Schema, with which an editor completes and checks a profile.
//!
//! It covers keys and types. What depends on the components, or on several keys, is left to `check`.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::keys::{TOP, Type};
use crate::limits::MAX_NAME_BYTES;
use crate::{format_size, shipped};

/// The latest draft that the editors' TOML plug-ins read.
const DIALECT: &str = "http://json-schema.org/draft-07/schema#";

/// `root` holds the shipped profiles, whose names it offers.
pub fn json_schema(root: &Path) -> Value {
    let mut schema = of(&Type::Table(&TOP), &shipped(root));
    (schema["$schema"], schema["title"]) = (json!(DIALECT), json!("A Caisson profile"));
    schema
}

fn of(kind: &Type, profiles: &[String]) -> Value {
    let inner = |kind| of(kind, profiles);
    match kind {
        Type::Boolean => json!({ "type": "boolean" }),
        Type::Integer { least, most } => {
            json!({ "type": "integer", "minimum": least, "maximum": most })
        }
        Type::Text => json!({ "type": "string" }),
        Type::Like(examples) => json!({ "type": "string", "examples": examples }),
        Type::Profile => json!({ "type": "string", "examples": profiles }),
        Type::Size(range) => json!({
            "type": ["string", "integer"],
            "minimum": range.least,
            "maximum": range.most,
            "examples": [format_size(range.least), format_size(range.most)],
        }),
        Type::Word(spellings) => json!({ "type": "string", "enum": spellings() }),
        Type::List(item) => json!({ "type": "array", "items": inner(item) }),
        Type::Either(one, other) => json!({ "anyOf": [inner(one), inner(other)] }),
        Type::Map(key, value) => json!({
            "type": "object",
            "propertyNames": inner(key),
            "additionalProperties": inner(value),
        }),
        Type::CompartmentName => json!({
            "pattern": "^[a-z][a-z0-9-]*$",
            "maxLength": MAX_NAME_BYTES,
            "not": { "const": "monitor" },
        }),
        Type::Table(keys) => {
            let properties = keys.valid.iter().map(|(name, kind, meaning)| {
                let mut property = inner(kind);
                property["description"] = json!(meaning);
                (name.to_string(), property)
            });
            let properties = Map::from_iter(properties);
            json!({ "type": "object", "properties": properties, "additionalProperties": false })
        }
    }
}
