//! Turns arbitrary bytes into a card and a list of corruptions, for property tests and fuzzers.

use std::sync::LazyLock;

use mlx_pmd::model::{Profile, Statement};

use super::fields::{self, Field};
use super::inject::{Change, Corruption, Location};
use super::scenario::{Outcome, Scope, Setup};

const PROFILES: [Profile; 8] = [
    Profile::Cx3,
    Profile::Cx4,
    Profile::Cx5,
    Profile::Cx6dx,
    Profile::Cx7,
    Profile::Cx8,
    Profile::Tavor,
    Profile::Arbel,
];

/// How many bytes of a script describe one corruption.
pub const CORRUPTION_LEN: usize = 8;

/// Whether the field is in a CQE or a mini CQE.
pub fn is_completion(field: &Field) -> bool {
    let statement = field.location.statement;
    matches!(statement, Statement::Completion | Statement::Lengths)
}

/// For each profile, the fields of its completions and all others.
static FIELDS: LazyLock<[(Vec<Field>, Vec<Field>); 8]> =
    LazyLock::new(|| PROFILES.map(|it| fields::of(it).into_iter().partition(is_completion)));

/// Decodes one corruption. Most hit one of `fields`, and the rest a byte nearby or PCI
/// configuration space.
fn corruption(fields: &[Field], bytes: &[u8; CORRUPTION_LEN]) -> Corruption {
    let [which @ .., aim, how, skip, times, high, low] = *bytes;
    let mut location = fields[usize::from(u16::from_le_bytes(which)) % fields.len()].location;
    if aim >= 0xc0 {
        // A byte near the field, whether or not the driver has a name for it.
        location = Location {
            offset: location.offset & !63 | usize::from(aim) & 60,
            low: 8 * u32::from(aim & 3),
            width: 8,
            ..location
        };
    } else if aim >= 0xb8 {
        // A byte of PCI configuration space.
        let offset = usize::from(which[0] & !1);
        location = Location {
            statement: Statement::Configuration { offset },
            offset: 0,
            low: 8 * u32::from(aim & 1),
            width: 8,
        };
    }
    let number = u64::from(u16::from_be_bytes([high, low]));
    Corruption {
        location,
        change: match how % 8 {
            0 => Change::Set((low % 4).into()),
            1 => Change::Set(!u64::from(low % 2)),
            2 => Change::Set(low.into()),
            3 => Change::Set(number.rotate_left(u32::from(how / 8 * 2))),
            4 => Change::Set(1 << (low % 64)),
            5 => Change::Half,
            6 => Change::Add(low as i8),
            _ => Change::Add([-1, 1][usize::from(low % 2)]),
        },
        // Most replies come only once or twice, so small values are favoured.
        skip: usize::from(skip) >> (how / 8 % 4 * 2 + aim % 2 * 8),
        times: [1, 2, 9, usize::MAX][usize::from(times % 4)],
    }
}

/// Runs the scenario that `script` describes, or returns `None` if the script is too short.
///
/// Two bytes choose the card and its settings. Each [`CORRUPTION_LEN`] further bytes are one
/// corruption.
pub fn run(scope: Scope, script: &[u8]) -> Option<Outcome> {
    let ([card, settings], rest) = script.split_first_chunk()?;
    let card = usize::from(*card) % if scope == Scope::Everything { 8 } else { 6 };
    let (completions, replies) = &FIELDS[card];
    let fields = match scope {
        Scope::Everything => replies,
        Scope::Completions => completions,
    };
    let corruptions = rest
        .as_chunks()
        .0
        .iter()
        .map(|bytes| corruption(fields, bytes));
    let setup = Setup::new(PROFILES[card], *settings);
    Some(setup.run(scope, &corruptions.collect::<Vec<_>>()))
}
