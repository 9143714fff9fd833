//! Commands on standard input, which pull and plug cables while a guest runs.

use std::io::{self, BufRead};
use std::thread;

use anyhow::{Context, Result, bail};
use mlx_pmd_model::{Fault, Model};

fn obey(line: &str, ports: &[Model]) -> Result<()> {
    let words: Vec<_> = line
        .trim_start_matches('\u{feff}')
        .split_whitespace()
        .collect();
    let (name, up) = match words[..] {
        [] => return Ok(()),
        ["unplug", name] => (name, false),
        ["plug", name] => (name, true),
        _ => bail!("{line:?} is neither `unplug modelN` nor `plug modelN`"),
    };
    let port = ports.iter().find(|port| port.name() == name);
    port.with_context(|| format!("there is no model {name:?}"))?
        .fault(Fault::Link(up));
    Ok(())
}

/// Obeys each line until the input ends. A wrong one is reported, and the run goes on.
pub fn listen(ports: Vec<Model>) -> io::Result<()> {
    let read = move || {
        for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
            if let Err(error) = obey(&String::from_utf8_lossy(&line), &ports) {
                log::error!("--control: {error}");
            }
        }
    };
    thread::Builder::new().spawn(read).map(drop)
}
