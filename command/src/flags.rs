//! The flags that stand for options, made from their definitions.

use std::ffi::OsString;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches};
use tch2trt_driver::Options;
use tch2trt_network::options::{Arity, Definition, Given, Group, Reading, Table};
use tch2trt_tensorrt::BuildOptions;
use tch2trt_tensorrt::runtime::LoadOptions;

/// The groups of options that describe a model and its inputs,
pub const SOURCE: [Group; 2] = [Group::Inputs, Group::Network];
/// and those that decide the values which its network computes.
pub const NUMERICS: [Group; 2] = [Group::Precision, Group::Quantization];

/// A flag for each option of a conversion in these groups.
pub fn of_conversion(groups: &[&[Group]]) -> Vec<Arg> {
    let set = |keyword: &str, given: &Given| Options::default().set(keyword, given);
    let in_group = |group| Options::definitions().filter(move |option| option.group == group);
    groups.concat().into_iter().flat_map(in_group).map(|option| flag(option, set)).collect()
}

/// A flag for each option of the builder, and the one for its output.
pub fn of_building() -> impl Iterator<Item = Arg> {
    let is_wanted = |flag: &Arg| {
        BuildOptions::DEFINITIONS.iter().any(|option| flag.get_id() == option.keyword)
            || flag.get_id() == "output"
    };
    let flags =
        of_conversion(&[&[Group::Network, Group::Building, Group::Standard]]).into_iter().filter(is_wanted);
    flags.map(|flag| if flag.get_id() == "output" { flag.long_help(None::<&str>) } else { flag })
}

/// A flag for each option of loading an engine.
pub fn of_loading() -> impl Iterator<Item = Arg> {
    let set = |keyword: &str, given: &Given| LoadOptions::default().set(keyword, given);
    LoadOptions::DEFINITIONS.iter().map(move |option| flag(option, set).requires("engine"))
}

/// Sets the options that a subcommand was given. The parser has checked their values already.
pub fn read(matches: &ArgMatches, options: &mut Options, loading: &mut LoadOptions) {
    let loads = matches.ids().any(|id| id == "engine");
    for option in Options::definitions().chain(LoadOptions::DEFINITIONS) {
        let Ok(Some(values)) = matches.try_get_many::<Given>(option.keyword) else { continue };
        let mut values: Vec<_> = values.cloned().collect();
        let given = if matches!(option.arity, Arity::Switch(_) | Arity::One) {
            values.remove(0)
        } else {
            Given::List(values)
        };
        // A subcommand either builds an engine or loads one, and both have plugin libraries.
        if loads && option.group == Group::Running {
            let _ = loading.set(option.keyword, &given);
        } else if !loads || option.group != Group::Standard {
            let _ = options.set(option.keyword, &given);
        }
    }
}

fn flag(option: &'static Definition, set: fn(&str, &Given) -> Reading<()>) -> Arg {
    let help = with_flags(option.doc);
    let summary = help.split("\n\n").next().unwrap_or_default().replace('\n', " ");
    let details = help.split("\n\n").skip(1).map(|paragraph| format!("\n\n{}", paragraph.replace('\n', " ")));
    let summary =
        if option.arity == Arity::Repeated { format!("{summary} Repeat it for several.") } else { summary };
    let check = move |text: OsString| {
        let given =
            if let Arity::Switch(value) = option.arity { Given::Bool(value) } else { Given::Text(text) };
        set(option.keyword, &given).map(|()| given)
    };
    let flag = Arg::new(option.keyword)
        .long(option.flag)
        .long_help(summary.clone() + &details.collect::<String>())
        .help(summary)
        .help_heading(heading(option.group))
        .value_parser(OsStringValueParser::new().try_map(check))
        .conflicts_with_all(option.excludes);
    let flag = option.requires.into_iter().fold(flag, Arg::requires);
    match option.arity {
        Arity::Switch(_) => flag.action(ArgAction::Set).num_args(0).default_missing_value(""),
        Arity::One => flag.value_name(option.value).allow_negative_numbers(true),
        Arity::Repeated => flag.value_name(option.value).action(ArgAction::Append),
        Arity::List => flag.value_name(option.value).action(ArgAction::Append).value_delimiter(','),
    }
}

/// `doc`, with a flag wherever it names an option.
fn with_flags(doc: &str) -> String {
    Options::definitions().fold(doc.into(), |doc, option| {
        doc.replace(&format!("`{}`", option.keyword), &format!("--{}", option.flag))
    })
}

fn heading(group: Group) -> &'static str {
    match group {
        Group::Inputs => "Inputs",
        Group::Network => "Network",
        Group::Precision => "Precision",
        Group::Quantization => "Quantization",
        Group::Verification => "Verification",
        Group::Building => "Building",
        Group::Standard => "Standard TensorRT only",
        Group::Running => "Running an engine",
    }
}
