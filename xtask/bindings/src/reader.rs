//! Reads gates' signatures, and the types that they name.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use heck::ToSnakeCase;
use profile::{Catalog, Component, format_size};
use syn::ext::IdentExt;
use syn::{
    Attribute, BinOp, Expr, Fields, FnArg, GenericArgument, GenericParam, Generics, Item, ItemFn,
    Lit, Member, Pat, PathArguments, ReturnType, Type,
};

use crate::modules::{
    Definition, ModuleId, Modules, Namespace, is_configured, last_name, listed, texts,
};
use crate::value::{ChoiceKind, Value};
use crate::{Gate, Interface, Parameter};

/// How deep types nest, and how many parts those of one gate have.
const MAX_DEPTH: usize = 32;
const MAX_PARTS: usize = 16_384;
/// A value is copied on the caller's stack.
const MAX_VALUE_BYTES: usize = 16 << 10;

pub fn interface(catalog: &Catalog, component: &Component) -> Result<Interface> {
    let mut modules = Modules::new(catalog);
    let root = modules.root(&component.folder)?;
    let public = modules.public(root);
    let mut interface =
        Interface { component: component.crate_name(), gates: Vec::new(), left_out: Vec::new() };
    for (module, item) in std::mem::take(&mut modules.gates) {
        let Item::Fn(function) = &*item else { continue };
        let name = function.sig.ident.unraw().to_string();
        let mut reader = Reader { modules: &mut modules, depth: 0, parts: 0 };
        let path = reader.public_path(&public, &name, &item);
        match path.and_then(|path| reader.gate(module, function, path)) {
            Ok(gate) => interface.gates.push(gate),
            Err(reason) => interface.left_out.push((name, format!("{reason:#}"))),
        }
    }
    Ok(interface)
}

/// Where a type is written.
#[derive(Clone)]
struct Scope {
    module: ModuleId,
    /// What each generic parameter stands for.
    generics: BTreeMap<String, Value>,
    /// It is part of a slice's element, which C and Rust must lay out alike.
    in_slice: bool,
}

struct Reader<'a, 'b> {
    modules: &'a mut Modules<'b>,
    depth: usize,
    parts: usize,
}

impl Reader<'_, '_> {
    fn public_path(
        &mut self,
        public: &[(ModuleId, String)],
        name: &str,
        item: &Rc<Item>,
    ) -> Result<String> {
        for (module, path) in public {
            if self.modules.exports(*module, name, item)? {
                return Ok(format!("{path}r#{name}"));
            }
        }
        bail!("it is not public under that name")
    }

    fn gate(&mut self, module: ModuleId, function: &ItemFn, path: String) -> Result<Gate> {
        let ItemFn { attrs, sig, .. } = function;
        let conditional = self.modules.all[module].conditional || is_configured(attrs).is_none();
        ensure!(!conditional, "it is under a `cfg` that only the compiler can decide");
        let scope = Scope { module, generics: BTreeMap::new(), in_slice: false };
        let mut parameters = Vec::new();
        for (position, input) in sig.inputs.iter().enumerate() {
            let FnArg::Typed(input) = input else { bail!("it takes `self`") };
            if matches!(&*input.ty, Type::Path(it) if last_name(&it.path) == "Caller") {
                continue;
            }
            let name = match &*input.pat {
                Pat::Ident(binding) => binding.ident.unraw().to_string(),
                _ => format!("argument_{position}"),
            };
            let parameter =
                self.parameter(&scope, &input.ty).with_context(|| format!("`{name}`"))?;
            parameters.push((name, parameter));
        }
        let returned = match &sig.output {
            ReturnType::Type(_, kind) => self.value(&scope, kind).context("its result")?,
            ReturnType::Default => Value::Nothing,
        };
        let (result, error) = match returned {
            returned if listed(attrs, "gate").any(|it| it.path().is_ident("infallible")) => {
                (returned, None)
            }
            Value::Choice { kind: ChoiceKind::Result, variants, .. } => {
                (variants[0].1.clone(), Some(variants[1].1.clone()))
            }
            _ => bail!("it does not return a `Result`"),
        };
        let (name, documentation) = (sig.ident.unraw().to_string(), texts(attrs, "doc").collect());
        Ok(Gate { name, path, documentation, parameters, result, error })
    }

    fn parameter(&mut self, scope: &Scope, kind: &Type) -> Result<Parameter> {
        let (target, mutable) = match kind {
            Type::Reference(reference) => (&*reference.elem, Some(reference.mutability.is_some())),
            other => (other, None),
        };
        match (target, mutable) {
            (Type::Slice(slice), Some(mutable)) => {
                return Ok(Parameter::Slice {
                    element: self.element(scope, &slice.elem)?,
                    mutable,
                });
            }
            (Type::Path(named), _) => {
                match (self.resolve(scope, &named.path, Namespace::Types)?, mutable) {
                    (Definition::Foreign(_, name), Some(false)) if name == "str" => {
                        return Ok(Parameter::Text);
                    }
                    (Definition::Gates(name), None) if name == "Source" => {
                        return Ok(Parameter::Source);
                    }
                    (Definition::Gates(name), Some(true)) if name == "Sink" => {
                        let byte: Type = syn::parse_str("u8")?;
                        let element = type_arguments(&named.path).next().unwrap_or(&byte);
                        return Ok(Parameter::Sink(self.element(scope, element)?));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        self.value(scope, kind).map(Parameter::Value)
    }

    fn element(&mut self, scope: &Scope, kind: &Type) -> Result<Value> {
        let element = self.value(&Scope { in_slice: true, ..scope.clone() }, kind)?;
        ensure!(element != Value::Nothing, "its elements have no bytes");
        Ok(element)
    }

    fn resolve(
        &mut self,
        scope: &Scope,
        path: &syn::Path,
        namespace: Namespace,
    ) -> Result<Definition> {
        let names: Vec<_> = path.segments.iter().map(|it| it.ident.unraw().to_string()).collect();
        let found = self.modules.resolve(scope.module, &names, namespace)?;
        found.with_context(|| format!("the definition of `{}` was not found", last_name(path)))
    }

    /// Runs one level of a descent, within the limits.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.parts += 1;
        ensure!(self.depth < MAX_DEPTH, "its types nest deeper than {MAX_DEPTH}");
        ensure!(self.parts <= MAX_PARTS, "its types have more than {MAX_PARTS} parts");
        self.depth += 1;
        let read = read(self);
        self.depth -= 1;
        read
    }

    fn value(&mut self, scope: &Scope, kind: &Type) -> Result<Value> {
        let value = self.nested(|reader| match kind {
            Type::Paren(inner) => reader.value(scope, &inner.elem),
            Type::Array(array) => {
                let (item, count) =
                    (reader.value(scope, &array.elem)?, reader.number(scope, &array.len)?);
                let is_empty = item == Value::Nothing || count == 0;
                // The limit below refuses any count that this changes.
                Ok(if is_empty {
                    Value::Nothing
                } else {
                    Value::Array(item.into(), count.min(MAX_VALUE_BYTES + 1))
                })
            }
            Type::Tuple(tuple) => {
                let parts = tuple.elems.iter().map(|part| reader.value(scope, part));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                let label = labelled("tuple", &parts);
                Ok(Value::record(
                    label,
                    (0..).map(|index| format!("_{index}")).zip(parts).collect(),
                ))
            }
            Type::Path(named) if named.qself.is_none() => reader.named(scope, &named.path),
            _ => bail!("C has no form for a type that is written this way"),
        })?;
        let limit = MAX_VALUE_BYTES as u64;
        ensure!(
            value.layout().bytes <= MAX_VALUE_BYTES,
            "it is larger than {}",
            format_size(limit)
        );
        Ok(value)
    }

    fn named(&mut self, scope: &Scope, path: &syn::Path) -> Result<Value> {
        let name = last_name(path);
        if let Some(bound) = scope.generics.get(&name).filter(|_| path.segments.len() == 1) {
            self.parts += bound.wire_bytes();
            return Ok(bound.clone());
        }
        let definition = self.resolve(scope, path, Namespace::Types)?;
        let arguments = type_arguments(path).map(|argument| self.value(scope, argument));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let choice = |word, kind, names: [&str; 2], payloads: [&Value; 2]| {
            let variants = names.map(String::from).into_iter().zip(payloads.map(Value::clone));
            Value::Choice { label: labelled(word, &arguments), kind, variants: variants.collect() }
        };
        Ok(match definition {
            Definition::Item(module, item) => {
                self.item(&Scope { module, ..scope.clone() }, &item, &arguments)?
            }
            Definition::Gates(name) if name == "Fault" => Value::Fault,
            Definition::Gates(name) if name == "Handle" => {
                Value::scalar("handle").expect("it is listed")
            }
            Definition::Gates(name) if name == "Share" => {
                let word = Value::scalar("u64").expect("it is listed");
                let fields = ["address", "length"].map(|field| (field.into(), word.clone()));
                Value::Record { label: "share".into(), fields: fields.into() }
            }
            Definition::Gates(name) if name == "Access" || name == "WindowError" => {
                Value::scalar("u8").expect("it is listed")
            }
            Definition::Foreign(home, name) if home == "core" => match (&*name, &arguments[..]) {
                ("Option", [some]) => {
                    choice("option", ChoiceKind::Option, ["value", "none"], [some, &Value::Nothing])
                }
                ("Result", [value, error]) => {
                    choice("result", ChoiceKind::Result, ["value", "error"], [value, error])
                }
                _ => Value::scalar(&name)
                    .with_context(|| format!("the definition of `{name}` was not found"))?,
            },
            Definition::Foreign(home, _) => {
                bail!("`{name}` is from `{home}`, which is not reached by path")
            }
            Definition::Gates(_) | Definition::Module(_) => bail!("C has no form for `{name}`"),
        })
    }

    fn item(&mut self, outer: &Scope, item: &Item, arguments: &[Value]) -> Result<Value> {
        let (name, attributes, generics) = match item {
            Item::Type(it) => (&it.ident, &it.attrs, &it.generics),
            Item::Struct(it) => (&it.ident, &it.attrs, &it.generics),
            Item::Enum(it) => (&it.ident, &it.attrs, &it.generics),
            _ => bail!("it is not a type"),
        };
        let conditional =
            self.modules.all[outer.module].conditional || is_configured(attributes).is_none();
        ensure!(!conditional, "`{name}` is under a `cfg` that only the compiler can decide");
        let scope = self.bind(outer, generics, arguments)?;
        let label = labelled(&name.unraw().to_string().to_snake_case(), arguments);
        let words = |attribute| {
            listed(attributes, attribute).map(|it| last_name(it.path())).collect::<Vec<_>>()
        };
        match item {
            Item::Type(alias) => self.value(&scope, &alias.ty),
            _ if scope.in_slice && words("repr") != ["C"] && words("repr") != ["transparent"] => {
                bail!("`{name}` is in a slice, and is not `repr(C)` alone")
            }
            _ if !scope.in_slice && !words("derive").contains(&"Cross".into()) => {
                bail!("`{name}` does not derive `Cross`")
            }
            Item::Struct(record) => self.fields(&scope, label, &record.fields),
            Item::Enum(choice) => {
                let mut variants = Vec::new();
                for variant in &choice.variants {
                    if !is_present(&variant.attrs)? {
                        continue;
                    }
                    let name = variant.ident.unraw().to_string().to_snake_case();
                    let payload = match &variant.fields {
                        Fields::Unnamed(only) if only.unnamed.len() == 1 => {
                            self.value(&scope, &only.unnamed[0].ty)?
                        }
                        fields => self.fields(&scope, format!("{label}_{name}"), fields)?,
                    };
                    variants.push((name, payload));
                }
                Ok(Value::Choice { label, kind: ChoiceKind::Enum, variants })
            }
            _ => bail!("it is not a type"),
        }
    }

    /// The scope within an item that has `generics`.
    fn bind(&mut self, outer: &Scope, generics: &Generics, arguments: &[Value]) -> Result<Scope> {
        let mut scope = Scope { generics: BTreeMap::new(), ..outer.clone() };
        for (index, parameter) in generics.params.iter().enumerate() {
            let GenericParam::Type(parameter) = parameter else {
                bail!("only types may be the parameters of a generic type")
            };
            let value = match (arguments.get(index), &parameter.default) {
                (Some(given), _) => given.clone(),
                (None, Some(default)) => self.value(&scope, default)?,
                (None, None) => bail!("`{}` is not given", parameter.ident),
            };
            scope.generics.insert(parameter.ident.unraw().to_string(), value);
        }
        Ok(scope)
    }

    fn fields(&mut self, scope: &Scope, label: String, fields: &Fields) -> Result<Value> {
        let mut read = Vec::new();
        for (field, member) in fields.iter().zip(fields.members()) {
            let name = match member {
                Member::Named(name) => name.unraw().to_string(),
                Member::Unnamed(position) => format!("_{}", position.index),
            };
            if is_present(&field.attrs)? {
                read.push((name, self.value(scope, &field.ty)?));
            }
        }
        Ok(Value::record(label, read))
    }

    /// An array's length.
    fn number(&mut self, scope: &Scope, expression: &Expr) -> Result<usize> {
        let number = self.nested(|reader| {
            Ok(match expression {
                Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => number.base10_parse().ok(),
                Expr::Paren(inner) => Some(reader.number(scope, &inner.expr)?),
                Expr::Path(named) => match reader.resolve(scope, &named.path, Namespace::Values)? {
                    Definition::Item(module, item) => match &*item {
                        Item::Const(it) if is_present(&it.attrs)? => {
                            Some(reader.number(&Scope { module, ..scope.clone() }, &it.expr)?)
                        }
                        _ => None,
                    },
                    _ => None,
                },
                Expr::Binary(it) => {
                    let (left, right) =
                        (reader.number(scope, &it.left)?, reader.number(scope, &it.right)?);
                    match it.op {
                        BinOp::Add(_) => left.checked_add(right),
                        BinOp::Sub(_) => left.checked_sub(right),
                        BinOp::Mul(_) => left.checked_mul(right),
                        BinOp::Div(_) => left.checked_div(right),
                        BinOp::Shl(_) => right.try_into().ok().and_then(|by| left.checked_shl(by)),
                        _ => None,
                    }
                }
                _ => None,
            })
        })?;
        number.context("an array's length is not plain arithmetic on numbers and constants")
    }
}

fn is_present(attributes: &[Attribute]) -> Result<bool> {
    is_configured(attributes)
        .context("part of it is under a `cfg` that only the compiler can decide")
}

fn type_arguments(path: &syn::Path) -> impl Iterator<Item = &Type> {
    let arguments = path.segments.last().and_then(|last| match &last.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    });
    arguments.into_iter().flatten().filter_map(|argument| match argument {
        GenericArgument::Type(kind) => Some(kind),
        _ => None,
    })
}

/// Such as `option_u32`.
fn labelled(word: &str, parts: &[Value]) -> String {
    parts.iter().fold(word.to_owned(), |label, part| format!("{label}_{}", part.label()))
}
