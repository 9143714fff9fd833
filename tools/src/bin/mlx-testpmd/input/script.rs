//! Command files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};

use crate::command::{self, Call};
use crate::session::Session;

const LARGEST_MIB: usize = 16;
/// How deep `load` may nest, which also stops a file that loads itself.
const DEEPEST: usize = 8;

/// A file of which every line was understood.
pub struct Script {
    path: PathBuf,
    /// Each command with its line number and its words.
    calls: Vec<(usize, String, Call)>,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display(), Vec::new());
        let largest = LARGEST_MIB << 20;
        File::open(path)
            .and_then(|file| file.take(largest as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| anyhow!("cannot read the command file {path:?}: {error}"))?;
        ensure!(
            bytes.len() <= largest,
            "{name}: a command file can have at most {LARGEST_MIB} MiB"
        );
        ensure!(
            !bytes.contains(&0),
            "{name}: this is UTF-16 or binary data; save the commands as UTF-8"
        );
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
        let mut calls = Vec::new();
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let call = command::parse(line).map_err(|error| at(path, number, &error))?;
            calls.extend(call.map(|call| (number, command::words(line).join(" "), call)));
        }
        Ok(Self {
            path: path.into(),
            calls,
        })
    }

    /// Its own file and each that it loads, directly or through others. Knowing them before the
    /// first line runs keeps an output from overwriting one that is loaded later.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = BTreeSet::from([self.path.clone()]);
        let mut pending = self.loaded_files();
        while let Some(path) = pending.pop() {
            // Reading a pipe would use it up. A faulty file is reported when its turn comes.
            if files.insert(path.clone())
                && path.is_file()
                && let Ok(script) = Self::read(&path)
            {
                pending.extend(script.loaded_files());
            }
        }
        files.into_iter().collect()
    }

    fn loaded_files(&self) -> Vec<PathBuf> {
        let calls = self.calls.iter();
        calls
            .filter_map(|(_, _, call)| call.loaded_file())
            .collect()
    }

    /// Runs the commands until one fails or the session ends.
    pub fn run(&self, session: &mut Session) -> Result<()> {
        ensure!(
            session.depth < DEEPEST,
            "command files load each other more than {DEEPEST} deep"
        );
        session.depth += 1;
        let result = self.calls.iter().try_for_each(|(number, line, call)| {
            if session.goes_on() {
                session.say(format!("testpmd> {line}"))?;
                let result = call.run(session);
                result.map_err(|error| at(&self.path, *number, &error))?;
            }
            Ok(())
        });
        session.depth -= 1;
        result
    }
}

fn at(path: &Path, line: usize, error: &Error) -> Error {
    anyhow!("{}, line {line}: {error}", path.display())
}
