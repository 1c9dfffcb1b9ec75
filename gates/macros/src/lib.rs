//! The gate attribute and the Cross derive. Use them through the `gates` crate.

mod conditions;
mod derive;
mod expand;
mod options;
mod signature;

use proc_macro::TokenStream;
use syn::{DeriveInput, ItemFn, parse_macro_input};

/// Makes a function callable from other compartments.
///
/// It takes values that implement `Argument`, after an optional `Caller` that callers leave out, and
/// returns `Result<T, E>` with `E: From<Fault>`. With `#[gate(infallible)]` it returns any `Cross`
/// value, and a fault halts the image.
///
/// `requires = CONDITION` and `ensures = |value| CONDITION` are checked where a call crosses a wall.
/// One that does not hold fails the call with `Fault::Invalid`.
#[proc_macro_attribute]
pub fn gate(options: TokenStream, function: TokenStream) -> TokenStream {
    let function = parse_macro_input!(function as ItemFn);
    signature::Gate::check(options.into(), &function)
        .map_or_else(syn::Error::into_compile_error, |gate| expand::gate(&gate))
        .into()
}

/// Lets a struct or an enum cross a gate, if all its fields can.
#[proc_macro_derive(Cross)]
pub fn derive_cross(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    derive::cross(&input).unwrap_or_else(syn::Error::into_compile_error).into()
}
