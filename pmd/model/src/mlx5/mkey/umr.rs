//! Applies a user-mode memory registration (UMR) WQE to an mkey.
//!
//! ```text
//! control (16) | UMR control (48) | mkey context (64) | translations, or a pointer to them
//! ```
//!
//! The mask in the UMR control segment selects the fields of the context that change. A UMR that
//! fails changes nothing.

use super::key::{KSM_ENTRY_SIZE, KsmEntry, Mkey, check_translation};
use super::ordering::{RELAXED_ONLY, has_allowed_write_order};
use super::table::MkeyTable;
use crate::iommu::dma::Dma;
use crate::layout::{Field, be64};
use crate::mlx5::caps::Caps;
use crate::mlx5::layout::{control_segment, general, mkc, umr_control, umr_request};
use crate::mlx5::registry::{ObjectType, Registry};

/// A translation list's length and offset count octwords, and must be multiples of four of them.
const OCTWORD: usize = 16;
const ALIGNMENT: usize = 64;
const TRANSLATION: usize = 8;
/// The read and write bits of an MTT entry.
const PRESENT: u64 = 3;
/// Bits of `mkey_mask` that a card can lack, each with the capability that disables it.
const DISABLED: [(u32, Field, &str); 2] = [
    (1, general::umr_modify_entity_size_disabled, "a page size"),
    (21, general::umr_modify_atomic_disabled, "the atomic right"),
];

/// The bit of `mkey_mask` that selects each field, and the capability that it needs.
const FIELDS: [(u32, Field, Option<Field>); 14] = [
    (0, mkc::len, None),
    (1, mkc::log_page_size, None),
    (6, mkc::start_addr, None),
    (7, mkc::pd, None),
    (13, mkc::mkey_7_0, None),
    (14, mkc::qpn, None),
    (17, mkc::lr, None),
    (18, mkc::lw, None),
    (19, mkc::rr, None),
    (20, mkc::rw, None),
    (21, mkc::a, None),
    (
        25,
        mkc::relaxed_ordering_write,
        Some(general::relaxed_ordering_write_umr),
    ),
    (29, mkc::free, None),
    (
        47,
        mkc::relaxed_ordering_read,
        Some(general::relaxed_ordering_read_umr),
    ),
];

/// Fails the UMR, as a violation, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err(format!($($text)+).into());
        }
    };
}

pub(crate) use require;

/// The fixed part of a UMR WQE.
#[derive(Clone, Copy)]
pub struct Umr<'a>(&'a [u8]);

impl<'a> Umr<'a> {
    /// Splits a WQE into its fixed part and the segments that follow.
    pub fn parse(wqe: &'a [u8]) -> Result<(Umr<'a>, &'a [u8]), String> {
        let (fixed, rest) = wqe
            .split_at_checked(umr_request::SIZE)
            .ok_or("it is too short for a UMR")?;
        let umr = Umr(fixed);
        let undeclared = umr_control::LAYOUT.undeclared_bits(umr.control());
        require!(
            undeclared.is_none(),
            "its UMR segment has reserved bits set"
        );
        require!(
            umr.list_len().is_multiple_of(ALIGNMENT),
            "its list of {} bytes is not padded to {ALIGNMENT}",
            umr.list_len()
        );
        require!(
            umr.offset().is_multiple_of(ALIGNMENT),
            "its list's offset of {} bytes is not aligned to {ALIGNMENT}",
            umr.offset()
        );
        Ok((umr, rest))
    }

    fn control(self) -> &'a [u8] {
        &self.0[umr_request::control..]
    }

    pub fn key(self) -> u32 {
        control_segment::umr_mkey.get(self.0)
    }

    pub fn is_inline(self) -> bool {
        umr_control::inline.is_set(self.control())
    }

    /// Returns the length of the translation list in bytes.
    pub fn list_len(self) -> usize {
        umr_control::xlt_octowords.get(self.control()) as usize * OCTWORD
    }

    /// Returns the byte offset in the mkey's translations at which the list is written.
    fn offset(self) -> usize {
        let control = self.control();
        let octwords = (umr_control::xlt_offset_47_16.get(control) as usize) << 16
            | umr_control::xlt_offset.get(control) as usize;
        octwords * OCTWORD * umr_control::translation_offset_en.get(control) as usize
    }
}

/// Checks that the pages of an enabled mkey point to mapped memory, as far as the mkey covers them.
fn check_pages(
    dma: Dma,
    context: &[u8],
    pages: std::ops::Range<usize>,
    entry: impl Fn(usize) -> u64,
) -> Result<(), String> {
    let log_page = mkc::log_page_size.get(context);
    let size = 1u64 << log_page;
    let start = mkc::start_addr.get64(context) & (size - 1);
    let end = start + mkc::len.get64(context);
    let writable = mkc::lw.is_set(context) || mkc::rw.is_set(context);
    for page in pages.take_while(|&page| (page as u64 * size).max(start) < end) {
        let (entry, base) = (entry(page), page as u64 * size);
        require!(
            entry & PRESENT != 0,
            "it leaves the key enabled, but translation {page} was never written or grants nothing"
        );
        check_translation(entry, log_page)?;
        let skipped = start.saturating_sub(base);
        let address = (entry & !PRESENT) + skipped;
        let len = ((end - base).min(size) - skipped) as usize;
        match writable {
            true => dma.check_writable(address, len),
            false => dma.check(address, len),
        }
        .map_err(|error| format!("translation {page} of the enabled key: {error}"))?;
    }
    Ok(())
}

impl MkeyTable {
    /// Gives a KSM mkey a new context, and writes a `list` of entries at byte `offset`.
    pub fn modify_ksm_key(
        &mut self,
        index: u32,
        context: [u8; mkc::SIZE],
        (offset, list): (usize, &[u8]),
        must_be_complete: bool,
        registry: &mut Registry,
    ) -> Result<&mut Mkey, String> {
        let missing = || format!("there is no key with index {index:#x}");
        let mkey = self.by_index(index).ok_or_else(missing)?;
        let (end, room) = (offset + list.len(), mkey.capacity() * KSM_ENTRY_SIZE);
        if !list.is_empty() && end > room {
            return Err(format!(
                "its list ends at byte {end}, and the key has room for {room}"
            ));
        }
        Mkey::check(&context)?;
        let given: Vec<KsmEntry> = list
            .chunks_exact(KSM_ENTRY_SIZE)
            .map(KsmEntry::parse)
            .collect::<Result<_, _>>()?;
        let written = offset / KSM_ENTRY_SIZE..end / KSM_ENTRY_SIZE;
        let next = Mkey::new(context);
        let ksm_entry = |page: usize| match written.contains(&page) {
            true => given[page - written.start],
            false => mkey.ksm_entries.get(page).copied().unwrap_or_default(),
        };
        self.check_ksm_entries(&next, ksm_entry, must_be_complete)?;
        if !registry.contains((ObjectType::Pd, next.pd)) {
            return Err(format!("there is no PD {:#x}", next.pd));
        }

        let mkey = self.by_index_mut(index).ok_or_else(missing)?;
        mkey.set_context(context);
        if !given.is_empty() {
            mkey.ksm_entries
                .resize(written.end.max(mkey.ksm_entries.len()), KsmEntry::default());
            mkey.ksm_entries[written].copy_from_slice(&given);
        }
        let linked = registry.set_dependencies((ObjectType::Mkey, index), &mkey.dependencies());
        assert!(linked.is_ok(), "the PD and the keys were checked above");
        Ok(mkey)
    }

    /// Applies a UMR with its `list` of translations. If `must_be_complete` is given, an mkey that
    /// ends up enabled must point only to memory that is mapped there.
    pub fn apply_umr(
        &mut self,
        umr: Umr,
        list: &[u8],
        must_be_complete: Option<Dma>,
        caps: &Caps,
        registry: &mut Registry,
    ) -> Result<&mut Mkey, String> {
        let (key, control) = (umr.key(), umr.control());
        let missing = || format!("there is no key {key:#x}");
        let mkey = self.by_index(key >> 8).ok_or_else(missing)?;
        require!(
            mkc::umr_en.is_set(&mkey.context),
            "key {key:#x} was created without umr_en"
        );
        let (forbidden, state) = match mkc::free.is_set(&mkey.context) {
            true => (umr_control::check_free, "free"),
            false => (umr_control::check_not_free, "in use"),
        };
        require!(
            !forbidden.is_set(control),
            "key {key:#x} is {state}, which it checks against"
        );
        require!(
            !umr_control::xlt_offset_47_16.is_set(control)
                || caps.has(general::umr_extended_translation_offset),
            "this card's translation offsets have 16 bits"
        );
        let context = merge_context(umr, mkey, caps)?;
        if mkey.is_ksm() {
            return self.modify_ksm_key(
                key >> 8,
                context,
                (umr.offset(), list),
                must_be_complete.is_some(),
                registry,
            );
        }
        let room = mkey.capacity() * TRANSLATION;
        // Linux pads a list to 64 bytes even for an mkey of four translations, so zero padding may
        // run past the end.
        let (fitting, padding) = list.split_at(list.len().min(room.saturating_sub(umr.offset())));
        let is_padding = padding.len() < 64 && padding.iter().all(|&byte| byte == 0);
        let list = if is_padding { fitting } else { list };
        require!(
            list.is_empty() || umr.offset() + list.len() <= room,
            "its list ends at byte {}, and the key has room for {room}",
            umr.offset() + list.len()
        );
        // A free mkey may get its page size only with the last part of its list, so until then
        // entries need only be aligned to 4 KiB.
        let enabled = !mkc::free.is_set(&context);
        let log_page = if enabled {
            mkc::log_page_size.get(&context)
        } else {
            12
        };
        let entries = list.chunks_exact(TRANSLATION).map(|entry| be64(entry, 0));
        entries
            .clone()
            .try_for_each(|entry| check_translation(entry, log_page))?;
        Mkey::check(&context)?;
        if let Some(dma) = must_be_complete.filter(|_| enabled && mkey.is_paged()) {
            let first = umr.offset() / TRANSLATION;
            let written = first..first + entries.len();
            let pages = match context == mkey.context {
                true => written.clone(),
                false => 0..usize::MAX,
            };
            check_pages(dma, &context, pages, |page| match written.contains(&page) {
                true => be64(list, (page - first) * TRANSLATION),
                false => mkey.mtts.get(page).copied().unwrap_or(0),
            })?;
        }
        let dependencies = [(ObjectType::Pd, mkc::pd.get(&context))];
        let linked = registry.set_dependencies((ObjectType::Mkey, key >> 8), &dependencies);
        require!(linked.is_ok(), "there is no PD {:#x}", dependencies[0].1);

        let mkey = self.by_index_mut(key >> 8).ok_or_else(missing)?;
        mkey.set_context(context);
        mkey.write_mtts(umr.offset() / TRANSLATION, entries);
        Ok(mkey)
    }
}

/// Returns the context that an mkey has after the UMR.
fn merge_context(umr: Umr, mkey: &Mkey, caps: &Caps) -> Result<[u8; mkc::SIZE], String> {
    let (mut context, wanted) = (mkey.context, &umr.0[umr_request::mkey..]);
    let mut mask = umr_control::mkey_mask.get64(umr.control());
    for (bit, disabled, what) in DISABLED {
        require!(
            mask >> bit & 1 == 0 || !caps.has(disabled),
            "this card cannot change {what} by UMR"
        );
    }
    for (bit, field, capability) in FIELDS {
        if mask >> bit & 1 != 0 {
            require!(
                capability.is_none_or(|capability| caps.has(capability)),
                "this card cannot change relaxed ordering by UMR"
            );
            field.copy(wanted, &mut context);
            mask ^= 1 << bit;
        }
    }
    require!(
        mask == 0,
        "bits {mask:#x} of its mask are reserved or not modelled"
    );
    require!(has_allowed_write_order(&context, caps), "{RELAXED_ONLY}");
    Ok(context)
}
