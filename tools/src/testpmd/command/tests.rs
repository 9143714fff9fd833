//! Tests the parser's errors and completions, and that the manual lists every command.

use super::definition::Command;
use super::table::commands;
use super::*;
use crate::testpmd::mode::Mode;

fn error(line: &str) -> String {
    parse(line).err().expect(line).to_string()
}

#[test]
fn a_typo_gets_the_corrected_line_as_a_suggestion() {
    for (typed, meant) in [
        ("strat", "start"),
        ("START", "start"),
        ("show prot stast all", "show port stats all"),
        ("set fwd macswp", "set fwd macswap"),
        ("sh port sum 0", "show port summary 0"),
        ("port config all rss upd", "port config all rss udp"),
        (
            "flow create 0 ingress patern eth / end actions dorp / end",
            "flow create 0 ingress pattern eth / end actions drop / end",
        ),
    ] {
        let error = error(typed);
        assert!(error.ends_with(&format!("mean `{meant}`?")), "{error}");
    }
}

#[test]
fn other_mistakes_say_what_would_fit() {
    for (typed, said) in [
        ("xyzzy", "`help` lists"),
        ("set promisc all", "too soon; expected on or off"),
        ("show port stats -1", "expected a port number or all"),
        ("stop now", "found \"now\"; expected end of line"),
        ("rx_vlan add 4096 0", "a VLAN from 0 to 4095"),
        ("port config 0 rss-hash-key ip abc", "hexadecimal digits"),
        ("flow create 0 pattern ipv4 src is 1.2.3", "IPv4 address"),
        (&"a ".repeat(MAX_LINE_LEN), "longer than"),
    ] {
        assert!(error(typed).contains(said), "{}", error(typed));
    }
}

#[test]
fn completion_follows_the_table_into_rules() {
    assert_eq!(complete("st"), (0, vec!["start", "stop"]));
    assert_eq!(complete("set  fwd m"), (9, vec!["mac", "macswap"]));
    assert_eq!(complete("show port stats ").1, ["all"]);
    let in_rule = complete("flow create 0 ingress pattern eth / udp ");
    assert_eq!(in_rule.1, ["/", "dst", "src"]);
    assert!(complete("nonsense s").1.is_empty());
}

#[test]
fn every_mode_can_be_set() {
    for mode in <Mode as clap::ValueEnum>::value_variants() {
        assert!(parse(&format!("set fwd {mode}")).is_ok());
    }
}

#[test]
fn the_manual_lists_every_command() {
    let manual = include_str!("../../../docs/commands.md").replace("\\|", "|");
    for Command { syntax, help, .. } in commands() {
        let row = format!("| `{syntax}` | {help} |");
        assert!(manual.contains(&row), "{row}");
    }
}
