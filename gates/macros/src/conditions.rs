//! Expands a gate's conditions into code that the link keeps only for edges that cross a wall.
//!
//! Each is checked by the side that it protects. A gate with preconditions has a second entry,
//! `caisson.gate.COMPONENT.GATE.trusting`, which lacks them. A stub checks postconditions by calling
//! `caisson.condition.COMPONENT.GATE`, which the build binds to the calling link unit's own copy of
//! `caisson.predicate.COMPONENT.GATE`.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Stmt, Type};

use crate::expand::local;
use crate::signature::Gate;

fn holds(condition: &Expr) -> TokenStream {
    let holds = local("holds");
    quote!(({ let #holds: bool = #condition; #holds }))
}

/// `gate_entry_checked`: the body, unless a precondition fails. `c_call` readies any C library.
pub fn checked_body(gate: &Gate, c_call: &Stmt) -> Option<TokenStream> {
    if gate.options.preconditions.is_empty() {
        return None;
    }
    let caller = gate.caller.iter().cloned();
    let (names, types): (Vec<_>, Vec<_>) = caller.chain(gate.parameters.iter().cloned()).unzip();
    let (conditions, result) = (gate.options.preconditions.iter().map(holds), &gate.result);
    Some(quote! {
        #[inline(always)]
        #[allow(dead_code, clippy::too_many_arguments)]
        fn gate_entry_checked(#(#names: #types),*) -> ::core::result::Result<#result, ::gates::Fault> {
            {
                #c_call
                if !(#(#conditions)&&*) {
                    ::core::hint::cold_path();
                    return ::core::result::Result::Err(::gates::Fault::Invalid);
                }
            }
            ::core::result::Result::Ok(gate_body(#(#names),*))
        }
    })
}

/// The code that a gate's postconditions need. All of it is empty if there are none.
#[derive(Default)]
pub struct Postconditions {
    /// The conditions, which a host build type-checks too.
    pub definition: TokenStream,
    /// Their exported form, for an image.
    pub predicate: TokenStream,
    /// For the stub: keeps the arguments that they mention, before those are sent.
    pub keep: TokenStream,
    /// For the stub: fails the call if they do not hold of `answer`.
    pub check: TokenStream,
}

impl Postconditions {
    pub fn of(gate: &Gate, path: &str) -> Self {
        let written = &gate.options.postconditions;
        if written.is_empty() {
            return Self::default();
        }
        let is_mentioned = |(name, _): &&(Ident, _)| {
            written.iter().any(|(_, condition)| mentions(condition.to_token_stream(), name))
        };
        let (names, types): (Vec<_>, Vec<_>) =
            gate.parameters.iter().filter(is_mentioned).cloned().unzip();
        let kept: Vec<_> = names
            .iter()
            .map(|name| local(&format!("kept_{}", quote!(#name)).replace('#', "_")))
            .collect();
        let lent = kept.iter().zip(&types).map(|(kept, kind)| match kind {
            Type::Reference(reference) if reference.mutability.is_some() => quote!(&mut *#kept),
            _ => quote_spanned!(kind.span()=> <#kind as ::core::clone::Clone>::clone(&#kept)),
        });
        let keep = quote!(#(let #kept = #names; let #names = #lent;)*);

        let (result, [value, answer, outbox]) =
            (&gate.result, ["value", "answer", "outbox"].map(local));
        let (value_type, value_of_answer) = match gate.options.infallible {
            true => (quote!(#result), quote!(::core::option::Option::Some(&#answer))),
            false => (
                quote!(<#result as ::gates::Fallible>::Value),
                quote!(::gates::Fallible::value(&#answer)),
            ),
        };
        let parameters = quote!(#value: &#value_type, #(#names: #types),*);
        let conditions = written.iter().map(|(pattern, condition)| {
            let holds = holds(condition);
            quote!(({ let #pattern = #value; #holds }))
        });
        let [predicate, condition] =
            ["predicate", "condition"].map(|kind| format!("caisson.{kind}.{path}"));
        Self {
            definition: quote! {
                #[inline(always)]
                #[allow(dead_code, unused_variables, clippy::too_many_arguments)]
                fn gate_stub_satisfied(#parameters) -> bool {
                    // As in the stub, so that a host build refuses the same parameters.
                    #keep
                    #(#conditions)&&*
                }
            },
            predicate: quote! {
                #[unsafe(export_name = #predicate)]
                #[allow(improper_ctypes_definitions)]
                extern "C" fn gate_stub_predicate(#parameters) -> bool {
                    GATE_IS_HOME || gate_stub_satisfied(#value, #(#names),*)
                }
            },
            keep,
            check: quote! {
                #[allow(improper_ctypes)]
                unsafe extern "C" {
                    #[link_name = #condition]
                    safe fn gate_condition(#parameters) -> bool;
                }
                if #outbox.walled() && #value_of_answer.is_some_and(|#value| !gate_condition(#value, #(#kept),*)) {
                    ::core::hint::cold_path();
                    return ::core::result::Result::Err(::gates::Fault::Invalid);
                }
            },
        }
    }
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}
