//! From arbitrary bytes to a card and its lies. The property tests and the fuzz targets share it.

use std::sync::LazyLock;

use mlx_pmd::model::{Profile, Statement};

use super::fields::{self, Field};
use super::lie::{Change, Lie, Place};
use super::tour::{Extent, Outcome, Setup};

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

/// The bytes of one lie.
pub const LIE: usize = 8;

/// What a card says while it moves data, as against its firmware's answers.
pub fn is_completion(field: &Field) -> bool {
    let statement = field.place.statement;
    matches!(statement, Statement::Completion | Statement::Lengths)
}

/// For each profile, the fields of its completions and all others.
static FIELDS: LazyLock<[(Vec<Field>, Vec<Field>); 8]> =
    LazyLock::new(|| PROFILES.map(|it| fields::of(it).into_iter().partition(is_completion)));

fn lie(fields: &[Field], bytes: &[u8; LIE]) -> Lie {
    let [which @ .., aim, how, skip, times, high, low] = *bytes;
    let mut place = fields[usize::from(u16::from_le_bytes(which)) % fields.len()].place;
    if aim >= 0xc0 {
        // A byte near the field, whether or not the driver has a name for it.
        place = Place {
            offset: place.offset & !63 | usize::from(aim) & 60,
            low: 8 * u32::from(aim & 3),
            width: 8,
            ..place
        };
    } else if aim >= 0xb8 {
        // Configuration space.
        let offset = usize::from(which[0] & !1);
        place = Place {
            statement: Statement::Configuration { offset },
            offset: 0,
            low: 8 * u32::from(aim & 1),
            width: 8,
        };
    }
    let number = u64::from(u16::from_be_bytes([high, low]));
    Lie {
        place,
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
        // Most replies come only once or twice.
        skip: usize::from(skip) >> (how / 8 % 4 * 2 + aim % 2 * 8),
        times: [1, 2, 9, usize::MAX][usize::from(times % 4)],
    }
}

/// Two bytes choose the card and its settings, and each [`LIE`] further ones a lie.
pub fn play(extent: Extent, script: &[u8]) -> Option<Outcome> {
    let ([card, settings], rest) = script.split_first_chunk()?;
    let card = usize::from(*card) % if extent == Extent::Whole { 8 } else { 6 };
    let (completions, replies) = &FIELDS[card];
    let fields = match extent {
        Extent::Whole => replies,
        Extent::Traffic => completions,
    };
    let lies = rest.as_chunks().0.iter().map(|bytes| lie(fields, bytes));
    let setup = Setup::new(PROFILES[card], *settings);
    Some(setup.tour(extent, &lies.collect::<Vec<_>>()))
}
