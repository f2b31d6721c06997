//! `#[derive(Options)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{
    Data, DeriveInput, Expr, ExprLit, Field, GenericArgument, Ident, Lit, LitStr, PathArguments, Type,
};

/// What `#[option(...)]` says of a field.
#[derive(Default)]
struct Settings {
    group: Option<Ident>,
    keyword: Option<LitStr>,
    flag: Option<LitStr>,
    value: Option<LitStr>,
    requires: Option<LitStr>,
    excludes: Option<LitStr>,
    setter: Option<Ident>,
    default: Option<Expr>,
    read: Option<Expr>,
    read_all: Option<Expr>,
    is_list: bool,
    has_own_setter: bool,
}

/// How many values a field holds.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Plain,
    Optional,
    Vector,
}

struct Entry<'a> {
    field: &'a Field,
    settings: Settings,
    holder: Holder,
    /// The type of one value.
    item: &'a Type,
}

pub(crate) fn derive(input: &DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(syn::Error::new_spanned(input, "options are the fields of a struct"));
    };
    let entries = data.fields.iter().map(Entry::of).collect::<syn::Result<Vec<_>>>()?;
    let options = || entries.iter().filter(|entry| entry.settings.group.is_some());
    let defaults = entries.iter().map(Entry::default);
    let definitions = options().map(Entry::definition);
    let arms = options().map(Entry::arm);
    let setters = options().filter(|entry| !entry.settings.has_own_setter).map(Entry::setter);
    let name = &input.ident;
    let setters_macro = format_ident!("setters_of_{name}");
    Ok(quote! {
        impl Default for #name {
            fn default() -> Self {
                Self { #(#defaults),* }
            }
        }

        const _: () = {
            use tch2trt_network::options::*;

            impl Table for #name {
                const DEFINITIONS: &[Definition] = &[#(#definitions),*];

                fn set(&mut self, keyword: &str, given: &Given) -> Reading<()> {
                    match keyword {
                        #(#arms,)*
                        _ => {}
                    }
                    Ok(())
                }
            }
        };

        /// Expands to a builder's method for each option, given the fields that lead from the builder to them.
        #[doc(hidden)]
        #[macro_export]
        macro_rules! #setters_macro {
            ($($path:tt)*) => { #(#setters)* };
        }
    })
}

impl<'a> Entry<'a> {
    fn of(field: &'a Field) -> syn::Result<Self> {
        let mut settings = Settings::default();
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("option")) {
            attribute.parse_nested_meta(|meta| {
                match &*meta.path.require_ident()?.to_string() {
                    "group" => settings.group = meta.value()?.parse()?,
                    "keyword" => settings.keyword = meta.value()?.parse()?,
                    "flag" => settings.flag = meta.value()?.parse()?,
                    "value" => settings.value = meta.value()?.parse()?,
                    "requires" => settings.requires = meta.value()?.parse()?,
                    "excludes" => settings.excludes = meta.value()?.parse()?,
                    "setter" => settings.setter = meta.value()?.parse()?,
                    "default" => settings.default = Some(meta.value()?.parse()?),
                    "read" => settings.read = Some(meta.value()?.parse()?),
                    "read_all" => settings.read_all = Some(meta.value()?.parse()?),
                    "list" => settings.is_list = true,
                    "own_setter" => settings.has_own_setter = true,
                    _ => return Err(meta.error("this is no setting of an option")),
                }
                Ok(())
            })?;
        }
        let (holder, item) = match (argument_of(&field.ty, "Option"), argument_of(&field.ty, "Vec")) {
            (Some(item), _) => (Holder::Optional, item),
            (_, Some(item)) => (Holder::Vector, item),
            _ => (Holder::Plain, &field.ty),
        };
        Ok(Self { field, settings, holder, item })
    }

    fn is(&self, name: &str) -> bool {
        matches!(self.item, Type::Path(item) if item.path.is_ident(name))
    }

    fn keyword(&self) -> String {
        let own = || self.field.ident.as_ref().map(Ident::to_string).unwrap_or_default();
        self.settings.keyword.as_ref().map_or_else(own, LitStr::value)
    }

    fn flag(&self) -> String {
        self.settings.flag.as_ref().map_or_else(|| self.keyword().replace('_', "-"), LitStr::value)
    }

    fn doc(&self) -> String {
        let values = self.field.attrs.iter().filter_map(|attribute| attribute.meta.require_name_value().ok());
        let lines = values.filter_map(|meta| match &meta.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn default(&self) -> TokenStream {
        let name = &self.field.ident;
        let value = self.settings.default.as_ref().map_or(quote!(Default::default()), |value| quote!(#value));
        quote!(#name: #value)
    }

    fn definition(&self) -> TokenStream {
        let Settings { group, value, requires, excludes, default, is_list, .. } = &self.settings;
        let arity = match self.holder {
            Holder::Vector if *is_list => quote!(List),
            Holder::Vector => quote!(Repeated),
            _ if self.is("bool") => {
                default.as_ref().map_or(quote!(Switch(true)), |value| quote!(Switch(!#value)))
            }
            _ => quote!(One),
        };
        let [keyword, flag, doc] = [self.keyword(), self.flag(), self.doc()];
        let value = value.as_ref().map_or("FILE".into(), LitStr::value);
        let [requires, excludes] = [requires, excludes]
            .map(|other| other.as_ref().map_or(quote!(None), |other| quote!(Some(#other))));
        quote!(Definition {
            keyword: #keyword,
            flag: #flag,
            value: #value,
            doc: #doc,
            group: Group::#group,
            arity: Arity::#arity,
            requires: #requires,
            excludes: #excludes,
        })
    }

    fn arm(&self) -> TokenStream {
        let read = match &self.settings.read {
            Some(read) => quote!(#read),
            None if self.is("bool") => quote!(switch),
            None if self.is("PathBuf") => quote!(path),
            None => quote!(parsed),
        };
        let value = match (&self.settings.read_all, self.holder) {
            (Some(read_all), _) => quote!(#read_all(given)?),
            (_, Holder::Plain) => quote!(#read(given)?),
            (_, Holder::Optional) => quote!(Some(#read(given)?)),
            (_, Holder::Vector) => quote!(given.items().iter().map(#read).collect::<Reading<_>>()?),
        };
        let keyword = self.keyword();
        let name = &self.field.ident;
        quote!(#keyword => self.#name = #value)
    }

    /// A method takes what the flag does, so one for a flag that repeats adds a value.
    fn setter(&self) -> TokenStream {
        let item = self.item;
        let name = &self.field.ident;
        let place = quote!(self.$($path)*.#name);
        let is_text = self.is("PathBuf") || self.is("String");
        let (taken, value) = if is_text {
            (quote!(impl Into<#item>), quote!(value.into()))
        } else {
            (quote!(#item), quote!(value))
        };
        let mut method = self.keyword();
        let (taken, statement) = match self.holder {
            Holder::Plain => (taken, quote!(#place = #value)),
            Holder::Optional => (taken, quote!(#place = Some(#value))),
            Holder::Vector if self.settings.is_list => (
                quote!(impl IntoIterator<Item = #taken>),
                quote!(#place = value.into_iter().map(Into::<#item>::into).collect()),
            ),
            Holder::Vector => {
                method = self.flag().replace('-', "_");
                (taken, quote!(#place.push(#value)))
            }
        };
        let method = self.settings.setter.clone().unwrap_or_else(|| format_ident!("{method}"));
        let doc = self.doc();
        quote! {
            #[doc = #doc]
            pub fn #method(mut self, value: #taken) -> Self {
                #statement;
                self
            }
        }
    }
}

/// The `T` of `wrapper<T>`.
fn argument_of<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let Type::Path(path) = ty else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == wrapper)?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    if let GenericArgument::Type(item) = arguments.args.first()? { Some(item) } else { None }
}
