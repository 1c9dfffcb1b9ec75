//! Expands a gate into its body, the stub that other link units call, and the entry that serves them.
//!
//! The build binds four symbols. `caisson.home.COMPONENT` is a constant that each link unit defines,
//! so that link-time optimisation keeps either the body and the entry, or the stub.
//! `caisson.gate.COMPONENT.GATE` is the entry, `caisson.call.COMPONENT.GATE` the trampoline to it,
//! and `caisson.edge.COMPONENT` the edge that leads there. A second constant, `caisson.has_c.COMPONENT`,
//! says whether the body needs a C library made ready.
//!
//! An image for the fuzzer also has a description of the gate, `caisson.gate.COMPONENT.GATE.shape`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{ItemFn, Stmt, Visibility, parse_quote};

use crate::conditions::{self, Postconditions};
use crate::signature::Gate;

/// The generated code's own variables, which no parameter's name can shadow.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

pub fn gate(gate: &Gate) -> TokenStream {
    let ItemFn { attrs, vis, sig, .. } = gate.function;
    let (name, result) = (&sig.ident, &gate.result);
    let component = std::env::var("CARGO_CRATE_NAME").unwrap_or_default();
    let path = format!("{component}.{}", name.unraw());
    let home_symbol = format!("caisson.home.{component}");

    let mut body =
        ItemFn { attrs: Vec::new(), vis: Visibility::Inherited, ..gate.function.clone() };
    body.sig.ident = format_ident!("gate_body");
    body.block.stmts.insert(0, c_call(&component));
    let attrs = attrs.iter().filter(|attribute| !attribute.path().is_ident("inline"));

    let (names, types): (Vec<_>, Vec<_>) = gate.parameters.iter().cloned().unzip();
    let sizes =
        types.iter().map(|kind| quote_spanned!(kind.span()=> <#kind as ::gates::Argument>::BYTES));
    let result_size = quote_spanned!(result.span()=> <#result as ::gates::Cross>::BYTES);
    let caller = gate.caller.as_ref().map(|_| quote!(::gates::Caller::local(),));
    let on_fault = if gate.options.infallible {
        quote!(|fault| ::gates::wire::halt(#path, fault))
    } else {
        quote_spanned!(result.span()=> <#result as ::gates::Fallible>::from_fault)
    };
    let checked_body = conditions::checked_body(gate, &c_call(&component));
    let postconditions = Postconditions::of(gate, &path);
    let Postconditions { definition, predicate, .. } = &postconditions;
    let stub = stub(gate, &component, &path, &postconditions);
    let entries = match checked_body {
        Some(_) => vec![entry(gate, &path, Entry::Checking), entry(gate, &path, Entry::Trusting)],
        None => vec![entry(gate, &path, Entry::Only)],
    };
    let (description, outcome) = (description(gate, &path), local("outcome"));

    quote! {
        #(#attrs)*
        #[inline(always)]
        #[allow(unexpected_cfgs)]
        #vis fn #name(#(#names: #types),*) -> #result {
            #body
            #checked_body
            #definition

            // These are checked in a host build too, where nothing else uses them.
            #[allow(dead_code)]
            const GATE_ARGUMENT_BYTES: usize = 0 #(+ #sizes)*;
            #[allow(dead_code)]
            const GATE_RESULT_BYTES: usize = #result_size;
            #[allow(dead_code)]
            const GATE_ON_FAULT: fn(::gates::Fault) -> #result = #on_fault;

            #[cfg(caisson)]
            {
                unsafe extern "Rust" {
                    #[link_name = #home_symbol]
                    safe static GATE_IS_HOME: bool;
                }
                #stub
                #predicate
                #(#entries)*
                ::gates::if_fuzzed! { #description }
                if !GATE_IS_HOME {
                    let #outcome = gate_stub(#(#names),*);
                    ::gates::if_fuzzed! { ::gates::fuzz::judged(#path, #outcome.is_ok()); }
                    return #outcome.unwrap_or_else(GATE_ON_FAULT);
                }
            }
            gate_body(#caller #(#names),*)
        }
    }
}

fn c_call(component: &str) -> Stmt {
    let (symbol, guard) = (format!("caisson.has_c.{component}"), local("_c_call"));
    parse_quote! {
        #[cfg(caisson)]
        let #guard = {
            unsafe extern "Rust" {
                #[link_name = #symbol]
                safe static GATE_HAS_C: bool;
            }
            GATE_HAS_C.then(::gates::wire::CCall::begin)
        };
    }
}

fn stub(gate: &Gate, component: &str, path: &str, postconditions: &Postconditions) -> TokenStream {
    let Postconditions { keep, check, .. } = postconditions;
    let (names, types): (Vec<_>, Vec<_>) = gate.parameters.iter().cloned().unzip();
    let result = &gate.result;
    let (call_symbol, edge_symbol) =
        (format!("caisson.call.{path}"), format!("caisson.edge.{component}"));
    let [outbox, encoded, wire, answer] = ["outbox", "encoded", "wire", "answer"].map(local);
    quote! {
        #[inline]
        #[allow(unused_mut, unused_variables, clippy::too_many_arguments, clippy::let_unit_value)]
        fn gate_stub(#(#names: #types),*) -> ::core::result::Result<#result, ::gates::Fault> {
            unsafe extern "C" {
                #[link_name = #call_symbol]
                fn gate_trampoline(a: u64, b: u64, c: u64, d: u64, e: u64) -> ::gates::wire::Reply;
                #[link_name = #edge_symbol]
                safe static GATE_EDGE: ::gates::wire::Edge;
            }
            // The build made this edge for this link unit.
            let mut #outbox = unsafe { ::gates::wire::Outbox::new(&GATE_EDGE) };
            let mut #encoded = [0; GATE_ARGUMENT_BYTES];
            let mut #wire = &mut #encoded[..];
            #keep
            #(let #names = <#types as ::gates::Argument>::send(
                #names,
                ::gates::wire::take_mut(&mut #wire, <#types as ::gates::Argument>::BYTES),
                &mut #outbox,
            )?;)*
            let mut #answer = [0; GATE_RESULT_BYTES];
            ::gates::wire::call(&#encoded, &mut #answer, &mut #outbox, |words| unsafe {
                gate_trampoline(words[0], words[1], words[2], words[3], words[4])
            })?;
            let #answer = <#result as ::gates::Cross>::decode(&#answer).ok_or(::gates::Fault::Invalid)?;
            #(<#types as ::gates::Argument>::collect(#names, &#outbox)?;)*
            #check
            ::core::result::Result::Ok(#answer)
        }
    }
}

/// A gate has one entry, unless it has preconditions to check or to leave out.
enum Entry {
    Only,
    Checking,
    Trusting,
}

fn entry(gate: &Gate, path: &str, kind: Entry) -> TokenStream {
    let (names, types): (Vec<_>, Vec<_>) = gate.parameters.iter().cloned().unzip();
    let result = &gate.result;
    let [inbox, wire, encoded, answer, reply] =
        ["inbox", "wire", "encoded", "answer", "reply"].map(local);
    let caller = gate.caller.as_ref().map(|_| quote!(#inbox.caller(),));
    let arguments = quote!(#caller #(<#types as ::gates::Argument>::lend(&mut #names)),*);
    let (function, suffix, call) = match kind {
        Entry::Only => (quote!(gate_entry), "", quote!(gate_body(#arguments))),
        Entry::Checking => (quote!(gate_entry), "", quote!(gate_entry_checked(#arguments)?)),
        Entry::Trusting => {
            (quote!(gate_entry_trusting), ".trusting", quote!(gate_body(#arguments)))
        }
    };
    let symbol = format!("caisson.gate.{path}{suffix}");
    quote! {
        #[unsafe(export_name = #symbol)]
        #[allow(unused_mut, unused_variables, clippy::let_unit_value, clippy::let_and_return)]
        unsafe extern "C" fn #function(
            a: u64, b: u64, c: u64, d: u64, e: u64, edge: &::gates::wire::Edge,
        ) -> ::gates::wire::Reply {
            if !GATE_IS_HOME {
                return ::gates::wire::Reply(0, 0);
            }
            // The trampoline, not the caller, supplies the edge.
            let #inbox = unsafe { ::gates::wire::Inbox::new(edge) };
            let #reply = ::gates::wire::serve::<GATE_ARGUMENT_BYTES, GATE_RESULT_BYTES>([a, b, c, d, e], &#inbox, |mut #wire, #encoded| {
                #(let mut #names = <#types as ::gates::Argument>::receive(
                    ::gates::wire::take(&mut #wire, <#types as ::gates::Argument>::BYTES),
                    &#inbox,
                )?;)*
                let #answer = #call;
                #(<#types as ::gates::Argument>::reply(#names, &#inbox);)*
                <#result as ::gates::Cross>::encode(#answer, #encoded);
                ::core::result::Result::Ok(())
            });
            ::gates::if_fuzzed! {
                let #reply = ::gates::fuzz::answer(&GATE_DESCRIPTION, [a, b, c, d, e], &#inbox, #reply);
            }
            #reply
        }
    }
}

fn description(gate: &Gate, path: &str) -> TokenStream {
    let (result, infallible) = (&gate.result, gate.options.infallible);
    let symbol = format!("caisson.gate.{path}.shape");
    let names = gate.parameters.iter().map(|(name, _)| name.unraw().to_string());
    let types = gate.parameters.iter().map(|(_, kind)| kind);
    quote! {
        #[unsafe(export_name = #symbol)]
        static GATE_DESCRIPTION: ::gates::fuzz::Gate = ::gates::fuzz::Gate {
            path: #path,
            parameters: &[#((#names, <#types as ::gates::Argument>::PARAMETER)),*],
            result: <#result as ::gates::Cross>::SHAPE,
            infallible: #infallible,
        };
    }
}
