//! The commands. One table, [`SECTIONS`], drives parsing, help, completion and suggestions.

mod bonding;
mod cursor;
mod filters;
mod flow;
mod link;
mod offloads;
mod ports;
pub mod rss;
mod rule;
mod running;
mod showing;
#[cfg(test)]
mod tests;
mod values;

use anyhow::{Error, Result, anyhow, ensure};

use self::cursor::{Cursor, Miss};
use self::values::{Args, Value};
use crate::session::Session;

/// The longest line, in bytes. A whole redirection table fits.
pub const LONGEST_LINE: usize = 65_536;

const SECTIONS: [(&str, &[Command]); 9] = [
    ("running", running::COMMANDS),
    ("showing", showing::COMMANDS),
    ("ports", ports::COMMANDS),
    ("link", link::COMMANDS),
    ("offloads", offloads::COMMANDS),
    ("filters", filters::COMMANDS),
    ("rss", rss::COMMANDS),
    ("rules", flow::COMMANDS),
    ("bonding", bonding::COMMANDS),
];

/// A row of the table: syntax, help and action.
///
/// The syntax has keywords, `<placeholders>`, and choices such as `on|off` or `<port>|all`. Those
/// at its end may be `[optional]`. All but the plain keywords become the action's [`Args`].
struct Command(
    &'static str,
    &'static str,
    fn(&mut Session, &Args) -> Result<()>,
);

/// A line that was understood.
pub struct Call {
    command: &'static Command,
    args: Args,
}

impl Call {
    /// The file, if this is a `load`.
    pub fn loaded_file(&self) -> Option<std::path::PathBuf> {
        (self.command.0 == running::LOAD).then(|| self.args.word(0).into())
    }

    pub fn run(&self, session: &mut Session) -> Result<()> {
        (self.command.2)(session, &self.args)
    }
}

fn commands() -> impl Iterator<Item = &'static Command> {
    SECTIONS.into_iter().flat_map(|(_, commands)| commands)
}

/// The words of a line, without its comment. A byte-order mark counts as a space.
pub fn words(line: &str) -> Vec<&str> {
    let words = line.split(|c: char| c.is_whitespace() || c == '\u{feff}');
    let code = words.take_while(|word| !word.starts_with('#'));
    code.filter(|word| !word.is_empty()).collect()
}

/// `None` for a blank line or a comment.
pub fn parse(line: &str) -> Result<Option<Call>> {
    ensure!(
        line.len() <= LONGEST_LINE,
        "the line is longer than {LONGEST_LINE} bytes"
    );
    let words = words(line);
    ensure!(
        !words
            .iter()
            .any(|word| word.contains(char::REPLACEMENT_CHARACTER)),
        "the line is not UTF-8; save the commands as that"
    );
    if words.is_empty() {
        return Ok(None);
    }
    let call = find(&words).map_err(|miss| explain(&words, &miss))?;
    Ok(Some(call))
}

fn find(words: &[&str]) -> Result<Call, Miss> {
    let mut cursor = Cursor::new(words);
    let found = commands().find_map(|command| {
        cursor.rewind();
        let args = read(command.0, &mut cursor)?;
        Some(Call { command, args })
    });
    found.ok_or_else(|| cursor.into_miss())
}

fn read(syntax: &'static str, cursor: &mut Cursor) -> Option<Args> {
    let mut values = Vec::new();
    for token in syntax.split(' ') {
        let optional = token.starts_with('[');
        if optional && cursor.at_end() {
            break;
        }
        let mut choices = token.trim_matches(['[', ']']).split('|');
        let value = choices.find_map(|choice| match choice.starts_with('<') {
            true => values::read(choice, cursor),
            false => cursor.keyword(choice).map(|word| Value::Word(word.into())),
        })?;
        if optional || token.contains(['|', '<']) {
            values.push(value);
        }
    }
    cursor.at_end().then_some(Args(values))
}

/// Scripts written for testpmd look for "Bad arguments".
fn explain(words: &[&str], miss: &Miss) -> Error {
    let choices = miss.choices();
    let Some(word) = words.get(miss.at) else {
        return anyhow!("Bad arguments: the line ends too soon; expected {choices}");
    };
    let word: String = word.chars().take(100).collect();
    match (suggest(words), miss.at) {
        (Some(line), _) => anyhow!("Bad arguments: unknown word {word:?}; did you mean `{line}`?"),
        (None, 0) => anyhow!("Command not found: {word:?}; `help` lists the commands"),
        (None, _) => anyhow!("Bad arguments: found {word:?}; expected {choices}"),
    }
}

/// The line with up to three slips put right.
fn suggest(words: &[&str]) -> Option<String> {
    let mut mended = words.to_vec();
    for _ in 0..3 {
        let Err(miss) = find(&mended) else { break };
        match mended.get(miss.at).and_then(|word| miss.nearest(word)) {
            Some(keyword) => mended[miss.at] = keyword,
            None => break,
        }
    }
    (mended != words).then(|| mended.join(" "))
}

/// Where the last word of `line` starts, and the keywords that it can become.
pub fn complete(line: &str) -> (usize, Vec<&'static str>) {
    let before = line.trim_end_matches(|c: char| !c.is_whitespace());
    let (mut words, begun) = (words(before), &line[before.len()..]);
    // An empty word is no keyword, so every keyword that could stand there is tried and noted.
    words.push("");
    let mut found: Vec<&str> = match find(&words) {
        Err(miss) if miss.at + 1 == words.len() && !line.contains('#') => miss.keywords().collect(),
        _ => Vec::new(),
    };
    found.retain(|keyword| keyword.starts_with(begun));
    found.sort_unstable();
    (before.len(), found)
}

/// Every command, or those of a section, or those that have the word `topic`.
fn help(topic: Option<&str>) -> Result<String> {
    let mut lines = Vec::new();
    for (section, commands) in SECTIONS {
        let wanted = |Command(syntax, ..): &&Command| {
            let has = |topic| syntax.split([' ', '|', '[', ']']).any(|word| word == topic);
            topic.is_none_or(|topic| topic == section || topic == "all" || has(topic))
        };
        for (index, Command(syntax, help, _)) in commands.iter().filter(wanted).enumerate() {
            lines.extend((index == 0).then(|| format!("\n{section}:")));
            lines.push(format!("  {syntax}\n      {help}"));
        }
    }
    if lines.iter().any(|line| line.contains("<rule>")) {
        lines.push(rule::help());
    }
    if lines.iter().any(|line| line.contains("<type>")) {
        let types = rss::TYPES.map(|(name, _)| name).join(" ");
        lines.push(format!("\n  <type> is one of: {types}"));
    }
    let sections = SECTIONS.map(|(section, _)| section).join(", ");
    ensure!(
        !lines.is_empty(),
        "no command has that word; the sections are {sections}"
    );
    Ok(lines.join("\n"))
}
