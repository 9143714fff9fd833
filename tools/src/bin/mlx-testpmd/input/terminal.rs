//! Line editing, history and completion.

use std::env;
use std::mem::MaybeUninit;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};

use super::prompt::{Input, PROMPT};
use crate::command;
use crate::session::Stop;

const HISTORY_FILE: &str = ".mlx-testpmd_history";
const HISTORY_LINES: usize = 1000;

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
            // `Settings` could not turn it off again.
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
            Err(ReadlineError::Eof) => return Ok(Input::End(Stop::Quit)),
            Err(ReadlineError::Interrupted) => return Ok(Input::End(Stop::Signal)),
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
pub struct Settings(Option<libc::termios>);

#[allow(unsafe_code)]
impl Settings {
    pub fn save() -> Self {
        let mut settings = MaybeUninit::zeroed();
        // SAFETY: the pointer is to a `termios`, which is all that the call writes.
        let saved = unsafe { libc::tcgetattr(libc::STDIN_FILENO, settings.as_mut_ptr()) } == 0;
        // SAFETY: a `termios` has only integers, so zeroes are valid too.
        Self(saved.then(|| unsafe { settings.assume_init() }))
    }
}

#[allow(unsafe_code)]
impl Drop for Settings {
    fn drop(&mut self) {
        if let Some(settings) = &self.0 {
            // SAFETY: the call only reads the `termios` behind the reference.
            unsafe { libc::tcsetattr(libc::STDIN_FILENO, libc::TCSANOW, settings) };
        }
    }
}
