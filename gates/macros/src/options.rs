//! Reads what stands between the brackets of `#[gate(..)]`.

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Meta, Pat, Result, Token};

#[derive(Default)]
pub struct Options {
    pub infallible: bool,
    pub preconditions: Vec<Expr>,
    /// Each is the pattern that names the result, and what must hold of it.
    pub postconditions: Vec<(Pat, Expr)>,
}

impl Options {
    pub fn read(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        for option in Punctuated::<Meta, Token![,]>::parse_terminated.parse2(tokens)? {
            match option {
                Meta::Path(path) if path.is_ident("infallible") => options.infallible = true,
                Meta::NameValue(pair) if pair.path.is_ident("requires") => {
                    options.preconditions.push(pair.value);
                }
                Meta::NameValue(pair) if pair.path.is_ident("ensures") => {
                    options.postconditions.push(postcondition(pair.value)?);
                }
                other => {
                    let message = "the options of `#[gate]` are `infallible`, \
                        `requires = CONDITION` and `ensures = |value| CONDITION`";
                    return Err(Error::new_spanned(other, message));
                }
            }
        }
        Ok(options)
    }
}

fn postcondition(written: Expr) -> Result<(Pat, Expr)> {
    match written {
        Expr::Closure(closure) if closure.inputs.len() == 1 => {
            Ok((closure.inputs[0].clone(), *closure.body))
        }
        other => {
            let message = "`ensures` names the result first: write `ensures = |value| CONDITION`";
            Err(Error::new_spanned(other, message))
        }
    }
}
