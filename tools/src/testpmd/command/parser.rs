//! Matches a line against the command table, for running it, completing it or explaining a mistake.

use anyhow::{Error, Result, anyhow, ensure};

use super::cursor::{Cursor, Mismatch};
use super::definition::Command;
use super::table::commands;
use super::values::{self, Args, Value};

/// The longest line, in bytes. A whole redirection table fits.
pub(crate) const MAX_LINE_LEN: usize = 65_536;

/// A line that matched a command, with the values that it gave.
pub struct ParsedCommand {
    pub(super) command: &'static Command,
    pub(super) args: Args,
}

/// The words of a line, without its comment. A byte-order mark counts as a space.
pub fn words(line: &str) -> Vec<&str> {
    let words = line.split(|c: char| c.is_whitespace() || c == '\u{feff}');
    let code = words.take_while(|word| !word.starts_with('#'));
    code.filter(|word| !word.is_empty()).collect()
}

/// Parses one line. Returns `None` for a blank line or a comment.
pub fn parse(line: &str) -> Result<Option<ParsedCommand>> {
    ensure!(
        line.len() <= MAX_LINE_LEN,
        "the line is longer than {MAX_LINE_LEN} bytes"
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
    let call = find(&words).map_err(|mismatch| explain(&words, &mismatch))?;
    Ok(Some(call))
}

fn find(words: &[&str]) -> Result<ParsedCommand, Mismatch> {
    let mut cursor = Cursor::new(words);
    let found = commands().find_map(|command| {
        cursor.rewind();
        let args = read(command.syntax, &mut cursor)?;
        Some(ParsedCommand { command, args })
    });
    found.ok_or_else(|| cursor.into_mismatch())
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

/// Words the error for a line that is no command. Scripts written for testpmd look for "Bad
/// arguments".
fn explain(words: &[&str], mismatch: &Mismatch) -> Error {
    let choices = mismatch.choices();
    let Some(word) = words.get(mismatch.at) else {
        return anyhow!("Bad arguments: the line ends too soon; expected {choices}");
    };
    let word: String = word.chars().take(100).collect();
    match (suggest(words), mismatch.at) {
        (Some(line), _) => anyhow!("Bad arguments: unknown word {word:?}; did you mean `{line}`?"),
        (None, 0) => anyhow!("Command not found: {word:?}; `help` lists the commands"),
        (None, _) => anyhow!("Bad arguments: found {word:?}; expected {choices}"),
    }
}

/// The line with up to three typos corrected.
fn suggest(words: &[&str]) -> Option<String> {
    let mut corrected = words.to_vec();
    for _ in 0..3 {
        let Err(mismatch) = find(&corrected) else {
            break;
        };
        match corrected
            .get(mismatch.at)
            .and_then(|word| mismatch.nearest(word))
        {
            Some(keyword) => corrected[mismatch.at] = keyword,
            None => break,
        }
    }
    (corrected != words).then(|| corrected.join(" "))
}

/// Where the last word of `line` starts, and the keywords that it can become.
pub fn complete(line: &str) -> (usize, Vec<&'static str>) {
    let before = line.trim_end_matches(|c: char| !c.is_whitespace());
    let (mut words, begun) = (words(before), &line[before.len()..]);
    // An empty word is no keyword, so every keyword that could stand there is tried and noted.
    words.push("");
    let mut found: Vec<&str> = match find(&words) {
        Err(mismatch) if mismatch.at + 1 == words.len() && !line.contains('#') => {
            mismatch.keywords().collect()
        }
        _ => Vec::new(),
    };
    found.retain(|keyword| keyword.starts_with(begun));
    found.sort_unstable();
    (before.len(), found)
}
