//! The `#[tensorrt_converter]` attribute. Use it through `tch2trt::converter`.

mod options;

use proc_macro::TokenStream;
use proc_macro_crate::{FoundCrate, crate_name};
use quote::{format_ident, quote};
use syn::parse::{Parse, ParseStream};
use syn::{DeriveInput, ItemFn, LitStr, Token, parse_macro_input};

/// Registers a function as the converter of one or more operators.
///
/// The function takes `(&mut Context, &Args)` and returns `Result<T>`, where `T` is a tensor, a pair of
/// them or a `Vec` of them. `"aten::max"` names every overload, and `"aten::max.dim"` just one.
///
/// A qualified Python name, such as `"torchvision.ops.boxes.batched_nms"`, stands for a whole function or method of
/// a TorchScript model, and a class's name for its `forward`.
///
/// Registering an operator that already has a converter is an error, unless the list ends in
/// `override`: `#[tensorrt_converter("aten::relu", override)]`.
#[proc_macro_attribute]
pub fn tensorrt_converter(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let Registration { operators, overrides } = parse_macro_input!(attribute as Registration);
    let function = parse_macro_input!(item as ItemFn);
    let name = &function.sig.ident;
    let private = private_module();
    quote! {
        #function
        #(#private::submit! {
            #private::converter(
                #operators,
                #overrides,
                ::core::module_path!(),
                |ctx, args| #name(ctx, args).map(::core::convert::Into::into),
            )
        })*
    }
    .into()
}

/// Makes a struct's fields options of the command, Python and Rust. It is for tch2trt's own crates.
///
/// A field is an option if it has `#[option(group = ...)]`. Its name is the keyword, and its comment the help.
///
/// | Setting | Gives |
/// |---|---|
/// | `keyword`, `flag`, `setter` | another name in Python, in the command, or in Rust |
/// | `value` | the name of the value in the command's help, in place of `FILE` |
/// | `default` | another default than the type's |
/// | `read`, `read_all` | a function that reads one value, or all of a `Vec`, in place of `FromStr` |
/// | `list` | values between commas, and a method that takes them all |
/// | `requires`, `excludes` | an option that the command needs with this one, or does not take with it |
/// | `own_setter` | no method in Rust |
#[doc(hidden)]
#[proc_macro_derive(Options, attributes(option))]
pub fn derive_options(item: TokenStream) -> TokenStream {
    options::derive(&parse_macro_input!(item as DeriveInput))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

struct Registration {
    operators: Vec<LitStr>,
    overrides: bool,
}

impl Parse for Registration {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let mut operators = vec![operator(input)?];
        let mut overrides = false;
        while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
            if input.parse::<Option<Token![override]>>()?.is_some() {
                overrides = true;
            } else {
                operators.push(operator(input)?);
            }
        }
        Ok(Self { operators, overrides })
    }
}

fn operator(input: ParseStream) -> syn::Result<LitStr> {
    let literal: LitStr = input.parse()?;
    let name = literal.value();
    match name.split_once("::").or_else(|| name.split_once('.')) {
        Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => Ok(literal),
        _ => Err(syn::Error::new(
            literal.span(),
            "write an operator as \"aten::relu\", and a function or class as \"package.module.Name\"",
        )),
    }
}

/// The registry, through whichever of our two crates the caller depends on, under whatever name.
fn private_module() -> proc_macro2::TokenStream {
    let name = match crate_name("tch2trt").or_else(|_| crate_name("tch2trt-network")) {
        Ok(FoundCrate::Name(name)) => format_ident!("{name}"),
        Ok(FoundCrate::Itself) => format_ident!("tch2trt_network"),
        Err(_) => format_ident!("tch2trt"),
    };
    quote!(::#name::__private)
}
