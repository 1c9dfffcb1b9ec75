//! The C header: a type for each that the gates name, and an inline function for each gate.

use std::collections::{BTreeMap, BTreeSet};

use crate::value::{ChoiceKind, Value};
use crate::{Gate, Interface, Parameter};

/// Names that Rust allows and that are keywords, types or macros in C.
const RESERVED: &str = "alignas alignof asm auto bool break case char complex const constexpr \
    continue default do double else enum errno extern false float for goto if inline int linux long \
    noreturn nullptr ptrdiff_t register restrict return short signed size_t sizeof static static_assert stderr stdin \
    stdout struct switch thread_local true typedef typeof uintptr_t union unix unsigned void volatile while";

/// The names in one C scope.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    /// `wanted`, with as many `_` after it as make it new.
    fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while RESERVED.split_whitespace().any(|word| word == name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

#[derive(Default)]
struct Header<'a> {
    component: &'a str,
    definitions: String,
    /// The types that are defined, by label, each with its spelling.
    defined: BTreeMap<String, Vec<(&'a Value, String)>>,
    tags: Names,
    constants: Names,
}

pub fn render(interface: &Interface) -> String {
    let component = &interface.component;
    let mut header = Header { component, ..Header::default() };
    let functions =
        interface.gates.iter().map(|gate| header.function(gate, &interface.symbol(gate)));
    let functions: String = functions.collect();
    let left_out = interface.left_out.iter().map(|(name, reason)| {
        format!("\n{}", comment(&[format!(" {component}_{name} is left out: {reason}.")]))
    });
    let (guard, left_out) = (format!("CAISSON_GATES_OF_{component}"), String::from_iter(left_out));
    format!(
        "/* The gates of `{component}`, generated from its source. An output may be NULL. */\n\
         #ifndef {guard}\n#define {guard}\n\n#include <caisson.h>\n{}{functions}{left_out}\n#endif\n",
        header.definitions
    )
}

/// Text that cannot end the comment, whatever it holds.
fn comment(paragraphs: &[String]) -> String {
    let lines = paragraphs.iter().flat_map(|text| text.split(['\n', '\r']));
    let safe = |line: &str| line.trim_end().replace("*/", "* /").replace("/*", "/ *");
    let spaced = |line: String| {
        if line.starts_with(' ') || line.is_empty() { line } else { format!(" {line}") }
    };
    let lines: Vec<_> = lines.map(safe).map(spaced).collect();
    if lines.is_empty() { String::new() } else { format!("/*{} */\n", lines.join("\n *")) }
}

impl<'a> Header<'a> {
    fn function(&mut self, gate: &'a Gate, symbol: &str) -> String {
        let (mut names, mut declared, mut words) = (Names::default(), Vec::new(), Vec::new());
        let mut add = |declaration: String, word: String| {
            declared.push(declaration);
            words.push(word);
        };
        for (name, parameter) in &gate.parameters {
            let name = names.claim(name);
            let (pointer, count) = match parameter {
                Parameter::Value(Value::Nothing) => continue,
                Parameter::Value(array @ Value::Array(..)) => {
                    add(
                        format!("const {}", self.declare(array, &name)),
                        format!("(uintptr_t){name}"),
                    );
                    continue;
                }
                Parameter::Value(value) => {
                    add(self.declare(value, &name), format!("(uintptr_t)&{name}"));
                    continue;
                }
                Parameter::Text => (format!("const char *{name}"), "length"),
                Parameter::Source => (format!("const void *{name}"), "length"),
                Parameter::Slice { element, mutable: true } => {
                    (self.buffer(element, &name), "length")
                }
                Parameter::Slice { element, .. } => {
                    (format!("const {}", self.buffer(element, &name)), "length")
                }
                Parameter::Sink(element) => (self.buffer(element, &name), "capacity"),
            };
            add(pointer, format!("(uintptr_t){name}"));
            let count = names.claim(&format!("{name}_{count}"));
            add(format!("size_t {count}"), count);
            if let Parameter::Sink(_) = parameter {
                let length = names.claim(&format!("{name}_length"));
                add(format!("size_t *{length}"), format!("(uintptr_t){length}"));
            }
        }
        for (name, value) in [("result", Some(&gate.result)), ("error", gate.passed_error())] {
            let Some(value) = value.filter(|value| **value != Value::Nothing) else { continue };
            let name = names.claim(name);
            let star = if let Value::Array(..) = value { "" } else { "*" };
            add(self.declare(value, &format!("{star}{name}")), format!("(uintptr_t){name}"));
        }
        if declared.is_empty() {
            (declared, words) = (vec!["void".into()], vec!["0".into()]);
        }
        let (function, array) = (format!("{}_{}", self.component, gate.name), names.claim("words"));
        let shim = format!("caisson_{}__{}", self.component, gate.name);
        format!(
            "\n{}static __inline caisson_status {function}({})\n{{\n\
             \textern caisson_status {shim}(const uintptr_t *) __asm__(\"{symbol}\");\n\
             \tconst uintptr_t {array}[] = {{ {} }};\n\
             \treturn {shim}({array});\n}}\n",
            comment(&gate.documentation),
            declared.join(", "),
            words.join(", ")
        )
    }

    /// A pointer to elements. Bytes may be of any C type.
    fn buffer(&mut self, element: &'a Value, name: &str) -> String {
        match element {
            _ if element.is_byte() => format!("void *{name}"),
            Value::Array(..) => self.declare(element, &format!("(*{name})")),
            _ => self.declare(element, &format!("*{name}")),
        }
    }

    fn declare(&mut self, value: &'a Value, declarator: &str) -> String {
        let spelling = match value {
            Value::Array(item, count) => {
                return self.declare(item, &format!("{declarator}[{count}]"));
            }
            Value::Nothing => "void".into(),
            Value::Scalar(scalar) => scalar.c.into(),
            Value::Fault => "caisson_status".into(),
            Value::Record { label, .. } | Value::Choice { label, .. } => {
                let mut namesakes = self.defined.get(label).into_iter().flatten();
                match namesakes.find(|(defined, _)| *defined == value) {
                    Some((_, spelling)) => spelling.clone(),
                    None => self.define(label, value),
                }
            }
        };
        format!("{spelling} {declarator}")
    }

    /// Defines a `struct` or an `enum` after the types of its members, and gives its spelling.
    fn define(&mut self, label: &str, value: &'a Value) -> String {
        let tag = self.tags.claim(&format!("{}_{label}", self.component));
        let mut names = Names::default();
        let body = match value {
            Value::Record { fields, .. } => Some(self.members(&mut names, fields, "\t")),
            Value::Choice { kind, variants, .. } => self.choice(&mut names, &tag, *kind, variants),
            _ => None,
        };
        let spelling = format!("{} {tag}", if body.is_some() { "struct" } else { "enum" });
        if let Some(body) = body {
            // A flag or a pragma that packs structures must not go unnoticed.
            self.definitions += &format!(
                "\n{spelling} {{\n{body}}};\n_Static_assert(sizeof({spelling}) == {}, \"not as the gate lays it out\");\n",
                value.layout().bytes
            );
        }
        self.defined.entry(label.to_owned()).or_default().push((value, spelling.clone()));
        spelling
    }

    /// The members of its `struct`, unless an `enum` is all that it needs.
    fn choice(
        &mut self,
        names: &mut Names,
        tag: &str,
        kind: ChoiceKind,
        variants: &'a [(String, Value)],
    ) -> Option<String> {
        let has_payload = variants.iter().any(|(_, payload)| *payload != Value::Nothing);
        let first = match kind {
            ChoiceKind::Option => {
                return Some(format!("\tbool is_some;\n{}", self.members(names, variants, "\t")));
            }
            ChoiceKind::Result => "\tbool is_error;\n".to_owned(),
            ChoiceKind::Enum => {
                let own_tag = if has_payload {
                    self.tags.claim(&format!("{tag}_tag"))
                } else {
                    tag.to_owned()
                };
                let constants = variants.iter().map(|(name, _)| {
                    format!(
                        "\t{},\n",
                        self.constants.claim(&format!("{tag}_{name}").to_uppercase())
                    )
                });
                self.definitions +=
                    &format!("\nenum {own_tag} {{\n{}}};\n", String::from_iter(constants));
                has_payload.then(|| format!("\tenum {own_tag} {};\n", names.claim("tag")))?
            }
        };
        let union = has_payload
            .then(|| format!("\tunion {{\n{}\t}};\n", self.members(names, variants, "\t\t")));
        Some(first + &union.unwrap_or_default())
    }

    fn members(
        &mut self,
        names: &mut Names,
        members: &'a [(String, Value)],
        indent: &str,
    ) -> String {
        let present = members.iter().filter(|(_, value)| *value != Value::Nothing);
        present
            .map(|(name, value)| format!("{indent}{};\n", self.declare(value, &names.claim(name))))
            .collect()
    }
}
