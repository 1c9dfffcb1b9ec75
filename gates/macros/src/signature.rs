//! Reads a gate's signature, and refuses each shape that cannot cross.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident};
use syn::visit::Visit;
use syn::{Error, FnArg, Ident, ItemFn, Pat, Result, ReturnType, Type, parse_quote};

use crate::options::Options;

pub struct Gate<'a> {
    pub function: &'a ItemFn,
    pub options: Options,
    /// The parameter that learns who called.
    pub caller: Option<(Ident, &'a Type)>,
    /// The parameters that callers pass.
    pub parameters: Vec<(Ident, &'a Type)>,
    pub result: Type,
}

impl<'a> Gate<'a> {
    pub fn check(options: TokenStream, function: &'a ItemFn) -> Result<Self> {
        let options = Options::read(options)?;
        let signature = &function.sig;
        refuse(&signature.constness, "a gate cannot be `const`: it runs in its own compartment")?;
        refuse(&signature.asyncness, "a gate cannot be `async`: answer \"would block\" instead")?;
        refuse(
            &signature.unsafety,
            "a gate cannot be `unsafe`: it cannot trust its caller to keep a contract",
        )?;
        refuse(&signature.abi, "a gate cannot name an ABI: the build chooses it")?;
        refuse(&signature.variadic, "a gate cannot be variadic")?;
        refuse(
            &signature.generics.params.first(),
            "a gate cannot be generic: it is one symbol in the image",
        )?;
        refuse(&signature.generics.where_clause, "a gate cannot have a `where` clause")?;

        let mut caller = None;
        let mut parameters = Vec::new();
        for (position, input) in signature.inputs.iter().enumerate() {
            let FnArg::Typed(parameter) = input else {
                return Err(Error::new_spanned(
                    input,
                    "a gate cannot take `self`: pass a `Handle` instead",
                ));
            };
            let name = match &*parameter.pat {
                Pat::Ident(binding) => binding.ident.clone(),
                _ => format_ident!("argument_{position}"),
            };
            if is_caller(&parameter.ty) {
                if position != 0 {
                    return Err(Error::new_spanned(
                        input,
                        "`Caller` must be a gate's first parameter",
                    ));
                }
                caller = Some((name, &*parameter.ty));
                continue;
            }
            Screen::run(&parameter.ty, Place::Parameter)?;
            parameters.push((name, &*parameter.ty));
        }

        let result = match &signature.output {
            ReturnType::Type(_, result) => (**result).clone(),
            ReturnType::Default if options.infallible => parse_quote!(()),
            ReturnType::Default => {
                let message = "a gate returns `Result<T, E>` with `E: From<Fault>`, or is `#[gate(infallible)]`";
                return Err(Error::new_spanned(&signature.ident, message));
            }
        };
        Screen::run(&result, Place::Result)?;
        Ok(Self { function, options, caller, parameters, result })
    }
}

fn refuse(present: &Option<impl ToTokens>, message: &str) -> Result<()> {
    present.as_ref().map_or(Ok(()), |tokens| Err(Error::new_spanned(tokens, message)))
}

fn is_caller(kind: &Type) -> bool {
    matches!(kind, Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == "Caller"))
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Parameter,
    Result,
}

/// Finds the mistakes that a type's spelling shows, which deserve better than a missing trait.
struct Screen {
    place: Place,
    verdict: Result<()>,
}

impl Screen {
    fn run(kind: &Type, place: Place) -> Result<()> {
        let mut screen = Self { place, verdict: Ok(()) };
        screen.visit_type(kind);
        screen.verdict
    }

    fn refuse(&mut self, tokens: impl ToTokens, message: &str) {
        if self.verdict.is_ok() {
            self.verdict = Err(Error::new_spanned(tokens, message));
        }
    }
}

impl Visit<'_> for Screen {
    fn visit_type(&mut self, kind: &Type) {
        match kind {
            Type::Ptr(_) => {
                self.refuse(kind, "a raw pointer cannot cross a gate: pass a slice or a `Handle`")
            }
            Type::BareFn(_) => {
                self.refuse(kind, "a function pointer cannot cross a gate: call a gate instead")
            }
            Type::ImplTrait(_) | Type::TraitObject(_) => {
                self.refuse(kind, "a gate's types must be concrete")
            }
            Type::Never(_) => self.refuse(kind, "a gate must be able to return"),
            Type::Reference(_) if self.place == Place::Result => {
                self.refuse(
                    kind,
                    "a gate cannot return a reference into its own memory: fill a `Sink`",
                );
            }
            _ => syn::visit::visit_type(self, kind),
        }
    }

    fn visit_lifetime(&mut self, lifetime: &syn::Lifetime) {
        if lifetime.ident != "_" {
            self.refuse(lifetime, "what crosses a gate is borrowed only for the call");
        }
    }
}
