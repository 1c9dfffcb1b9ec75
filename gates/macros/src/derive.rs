//! Derives `Cross`: a struct is its fields in order, and an enum one variant's fields and then a tag.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Ident, Result, parse_quote};

const MAX_VARIANTS: usize = 256;

/// The code for one struct or variant.
struct Shape {
    size: TokenStream,
    /// The fields, as the fuzzer knows them.
    parts: TokenStream,
    pattern: TokenStream,
    encode: TokenStream,
    decode: TokenStream,
}

impl Shape {
    fn of(path: &TokenStream, fields: &Fields, wire: &Ident) -> Self {
        let members: Vec<_> = fields.members().collect();
        let bindings: Vec<_> =
            (0..fields.len()).map(|index| format_ident!("field_{index}")).collect();
        let crosses: Vec<_> = fields
            .iter()
            .map(|field| &field.ty)
            .map(|kind| quote_spanned!(kind.span()=> <#kind as ::gates::Cross>))
            .collect();
        Self {
            size: quote!(0 #(+ #crosses::BYTES)*),
            parts: quote!(&[#(#crosses::SHAPE),*]),
            pattern: quote!(#path { #(#members: #bindings),* }),
            encode: quote!(#(#crosses::encode(#bindings, ::gates::wire::take_mut(&mut #wire, #crosses::BYTES));)*),
            decode: quote!(#path { #(#members: #crosses::decode(::gates::wire::take(&mut #wire, #crosses::BYTES))?),* }),
        }
    }
}

pub fn cross(input: &DeriveInput) -> Result<TokenStream> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        return Err(Error::new_spanned(lifetime, "a value that crosses a gate cannot borrow"));
    }
    let wire = Ident::new("wire", Span::mixed_site());
    let label = input.ident.to_string();
    let (size, shape, encode, decode) = match &input.data {
        Data::Struct(data) => {
            let Shape { size, parts, pattern, encode, decode } =
                Shape::of(&quote!(Self), &data.fields, &wire);
            (
                size,
                quote!(Record(#label, #parts)),
                quote!(let #pattern = self; #encode),
                quote!(::core::option::Option::Some(#decode)),
            )
        }
        Data::Enum(data) if (1..=MAX_VARIANTS).contains(&data.variants.len()) => {
            let (mut sizes, mut encoders, mut decoders) = (Vec::new(), Vec::new(), Vec::new());
            let mut variants = Vec::new();
            let tag_byte = quote!(#wire[<Self as ::gates::Cross>::BYTES - 1]);
            for (variant, tag) in data.variants.iter().zip(0..=u8::MAX) {
                let name = &variant.ident;
                let Shape { size, parts, pattern, encode, decode } =
                    Shape::of(&quote!(Self::#name), &variant.fields, &wire);
                sizes.push(size);
                variants.push(quote!(::gates::fuzz::Shape::Record("", #parts)));
                encoders.push(quote!(#pattern => { #tag_byte = #tag; #encode }));
                decoders.push(quote!(#tag => ::core::option::Option::Some(#decode),));
            }
            (
                quote!(::gates::wire::largest(&[#(#sizes),*]) + 1),
                quote!(Choice(&[#(#variants),*])),
                quote!(match self { #(#encoders)* }),
                quote!(match #tag_byte { #(#decoders)* _ => ::core::option::Option::None }),
            )
        }
        Data::Enum(_) => {
            let message = format!("an enum that crosses a gate has 1 to {MAX_VARIANTS} variants");
            return Err(Error::new_spanned(&input.ident, message));
        }
        Data::Union(data) => {
            return Err(Error::new_spanned(
                data.union_token,
                "a union cannot be checked, so it cannot cross a gate",
            ));
        }
    };

    let mut generics = input.generics.clone();
    generics
        .type_params_mut()
        .for_each(|parameter| parameter.bounds.push(parse_quote!(::gates::Cross)));
    let (parameters, arguments, clause) = generics.split_for_impl();
    let name = &input.ident;
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_mut, unused_variables, unreachable_patterns)]
        impl #parameters ::gates::Cross for #name #arguments #clause {
            const BYTES: usize = #size;
            ::gates::if_fuzzed! {
                const SHAPE: ::gates::fuzz::Shape = ::gates::fuzz::Shape::#shape;
            }

            #[inline(always)]
            fn encode(self, mut #wire: &mut [u8]) {
                #encode
            }

            #[inline(always)]
            fn decode(mut #wire: &[u8]) -> ::core::option::Option<Self> {
                #decode
            }
        }
    })
}
