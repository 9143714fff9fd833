//! Compares layouts with the kernel's headers, by having the C compiler check assertions.
//!
//! A structure is `struct name` for a C structure, or the bare name of one in `mlx5_ifc.h`. A
//! field is looked up under its own name, unless it gives a list of these:
//!
//! | Notation | The field is |
//! |---|---|
//! | `.path` | that member of the layout's structure |
//! | `structure.path` | that member of another structure in `mlx5_ifc.h` |
//! | `.first..last` | that run of members |
//! | `<.path` | part of that member, which the kernel fills by shifting |
//!
//! `!reason`, for a structure or a field, says that no header declares it. Those are listed.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use super::Field;

pub(crate) struct Declared {
    pub name: &'static str,
    pub size: usize,
    pub upstream: &'static str,
    /// Each field's name, place and upstream names.
    pub fields: &'static [(&'static str, Field, &'static str)],
}

impl Field {
    /// The first bit and the one after the last, counted from the top of the first byte.
    fn bits(self) -> (usize, usize) {
        let (low, width) = (self.low as usize, self.width as usize);
        let start = match self.in_word {
            true => 8 * self.offset + 32 - low - width,
            false => 8 * self.offset,
        };
        (start, start + width)
    }
}

/// The C type of a structure, and the bits that each of its bytes stands for. `mlx5_ifc.h` declares
/// one byte for each bit.
fn c_type(structure: &str) -> (String, usize) {
    match structure.starts_with("struct ") {
        true => (structure.into(), 8),
        false => (format!("struct mlx5_ifc_{structure}_bits"), 1),
    }
}

/// The source of a C file, to which static assertions are added.
#[derive(Default)]
pub(crate) struct Assertions {
    source: String,
    count: usize,
}

impl Assertions {
    pub fn include(&mut self, header: &str) {
        writeln!(self.source, "#include <{header}>").unwrap();
    }

    fn assert(&mut self, what: &str, condition: &str) {
        writeln!(self.source, "_Static_assert({condition}, \"{what}\");").unwrap();
        self.count += 1;
    }

    pub fn constant(&mut self, ours: u64, theirs: &str) {
        self.assert(theirs, &format!("({theirs}) == {ours:#x}"));
    }

    pub fn layouts(&mut self, layouts: &[Declared]) {
        for layout in layouts {
            if let Some(reason) = layout.upstream.strip_prefix('!') {
                println!("not in a header: {} ({reason})", layout.name);
                continue;
            }
            let (structure, scale) = c_type(layout.upstream);
            let bits = 8 * layout.size;
            self.assert(
                layout.name,
                &format!("sizeof({structure}) * {scale} == {bits}"),
            );
            for &(name, field, names) in layout.fields {
                let what = format!("{}.{name}", layout.name);
                if let Some(reason) = names.strip_prefix('!') {
                    println!("not in a header: {what} ({reason})");
                } else if names.is_empty() {
                    self.field(&what, field, layout.upstream, &format!(".{name}"));
                } else {
                    for path in names.split_whitespace() {
                        self.field(&what, field, layout.upstream, path);
                    }
                }
            }
        }
    }

    fn field(&mut self, what: &str, field: Field, own: &str, path: &str) {
        let (path, [before, after]) = match path.strip_prefix('<') {
            Some(path) => (path, ["<=", ">="]),
            None => (path, ["==", "=="]),
        };
        let (structure, members) = path.split_once('.').expect("a path has a dot");
        let (structure, scale) = c_type(if structure.is_empty() { own } else { structure });
        let (first, last) = members.split_once("..").unwrap_or((members, members));
        let (start, end) = field.bits();
        let condition = format!(
            "offsetof({structure}, {first}) * {scale} {before} {start} && \
             offsetofend({structure}, {last}) * {scale} {after} {end}"
        );
        self.assert(&format!("{what} as {path}"), &condition);
    }

    /// Compiles against the two header packages under `MLX_PMD_LINUX_HEADERS`, and returns how
    /// many assertions held, or the compiler's complaints.
    pub fn compile(&self) -> Result<usize, String> {
        let root = std::env::var_os("MLX_PMD_LINUX_HEADERS").expect("run this through ci/layouts");
        let packages = std::fs::read_dir(root).unwrap();
        let packages: Vec<PathBuf> = packages.map(|entry| entry.unwrap().path()).collect();
        let folders = ["", "/generated", "/uapi", "/generated/uapi"].into_iter();
        let folders =
            folders.flat_map(|sub| [format!("arch/x86/include{sub}"), format!("include{sub}")]);
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, &self.source).unwrap();

        let mut gcc = Command::new("gcc");
        gcc.args([
            "-fsyntax-only",
            "-w",
            "-std=gnu11",
            "-fms-extensions",
            "-nostdinc",
        ])
        .args([
            "-D__KERNEL__",
            "-DCC_USING_FENTRY",
            "-DKBUILD_MODNAME=\"check\"",
        ])
        .args([
            "-include",
            "linux/kconfig.h",
            "-include",
            "linux/compiler_types.h",
        ]);
        for folder in folders {
            for package in &packages {
                gcc.arg("-I").arg(package.join(&folder));
            }
        }
        let output = gcc.arg(source.path()).output().expect("gcc runs");
        match output.status.success() {
            true => Ok(self.count),
            false => Err(String::from_utf8_lossy(&output.stderr).into()),
        }
    }
}

macro_rules! constants {
    ($assertions:ident; $($ours:expr => $theirs:literal,)*) => {
        $($assertions.constant($ours as u64, $theirs);)*
    };
}
pub(crate) use constants;
