//! Line editing, history and completion for the prompt, when it runs on a terminal.

use std::path::PathBuf;
use std::{env, io};

use anyhow::{Result, anyhow};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};

use crate::testpmd::command;
use crate::testpmd::outcome::StopReason;

const HISTORY_FILE: &str = ".mlx-testpmd_history";
const HISTORY_LINES: usize = 1000;

pub const PROMPT: &str = "testpmd> ";

pub enum Input {
    Line(String),
    End(StopReason),
}

pub struct Terminal {
    editor: Editor<Completion, FileHistory>,
    history: Option<PathBuf>,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        let config = Config::builder()
            .max_history_size(HISTORY_LINES)?
            .auto_add_history(true)
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true)
            // This is no termios setting, so `SavedTermios` could not turn it off again.
            .bracketed_paste(false);
        let mut editor = Editor::with_config(config.build())
            .map_err(|error| anyhow!("cannot use the terminal: {error}"))?;
        editor.set_helper(Some(Completion(FilenameCompleter::new())));
        let history = env::home_dir().map(|home| home.join(HISTORY_FILE));
        if let Some(path) = history.as_ref().filter(|path| path.exists())
            && let Err(error) = editor.load_history(path)
        {
            log::warn!("cannot read the history in {path:?}: {error}");
        }
        Ok(Self { editor, history })
    }

    pub fn read(&mut self) -> Result<Input> {
        let line = match self.editor.readline(PROMPT) {
            Ok(line) => line,
            Err(ReadlineError::Eof) => return Ok(Input::End(StopReason::Quit)),
            Err(ReadlineError::Interrupted) => return Ok(Input::End(StopReason::Signal)),
            Err(error) => return Err(anyhow!("cannot read the terminal: {error}")),
        };
        if let Some(path) = &self.history
            && let Err(error) = self.editor.append_history(path)
        {
            log::warn!("cannot keep the history in {path:?}: {error}");
            self.history = None;
        }
        Ok(Input::Line(line))
    }
}

struct Completion(FilenameCompleter);

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, keywords) = command::complete(&line[..at]);
        if command::words(&line[..start]) == ["load"] {
            return self.0.complete_path(line, at);
        }
        let pair = |keyword: &str| Pair {
            display: keyword.into(),
            replacement: format!("{keyword} "),
        };
        Ok((start, keywords.into_iter().map(pair).collect()))
    }
}

impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl rustyline::Helper for Completion {}

/// Puts the terminal back as it was, even if the session ends in the middle of a line.
pub struct SavedTermios(Option<Termios>);

impl SavedTermios {
    pub fn save() -> Self {
        Self(tcgetattr(io::stdin()).ok())
    }
}

impl Drop for SavedTermios {
    fn drop(&mut self) {
        if let Some(settings) = &self.0 {
            // This fails only if the terminal has gone.
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, settings);
        }
    }
}
