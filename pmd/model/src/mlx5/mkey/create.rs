//! CREATE_MKEY with its checks for each access mode, and QUERY_SPECIAL_CONTEXTS.

use super::key::{
    ACCESS_MODE_CROSSING, ACCESS_MODE_KSM, ACCESS_MODE_MTT, ACCESS_MODE_PA, ACCESS_MODE_SW_ICM,
    Backing, KSM_ENTRY_SIZE, KsmEntry, MTT_READ, MTT_WRITE, Mkey, Paging, RESERVED_LKEY,
    TERMINATE_SCATTER_LIST_MKEY, access_mode, check_translation,
};
use super::ordering::check_ordering;
use super::table::MkeyTable;
use crate::layout::{array, be64};
use crate::mlx5::caps::Caps;
use crate::mlx5::command::{
    Command, CommandError, CommandResult, Status, ensure, not_modelled, violation,
};
use crate::mlx5::layout::{create_mkey_in, general, mkc, query_special_contexts_out};
use crate::mlx5::registry::{ObjectType, Registry};
use crate::mlx5::sw_steering::icm::SwIcm;
use crate::range::range_at;

/// The model's own limit on the translations of one mkey: 1 TiB in pages of 4 KiB.
const MAX_TRANSLATIONS: usize = 1 << 28;

/// The numbers of two special mkeys. They are the model's own choice, and their use is refused.
const NULL_MKEY: u32 = 0x300;
const DUMP_FILL_MKEY: u32 = 0x700;

fn bad_parameter(text: String) -> CommandError {
    violation(Status::BadParameter, text)
}

impl Mkey {
    /// Returns how many translations the command carries, or fails it if the mkey has no room for
    /// them.
    fn translation_count(&self, cmd: &Command, per_octword: usize) -> CommandResult<usize> {
        let given =
            create_mkey_in::translations_octword_actual_size.get(cmd.input) as usize * per_octword;
        let capacity = self.capacity();
        ensure!(
            capacity <= MAX_TRANSLATIONS,
            LimitExceeded,
            "room for {capacity} translations is too much"
        );
        ensure!(
            given <= capacity,
            BadParameter,
            "{given} translations exceed the key's room for {capacity}"
        );
        Ok(given)
    }

    fn parse_mtts(&mut self, cmd: &Command) -> CommandResult {
        let (Some(Paging { log_page, base }), Some(bounds)) = (self.paging, &self.bounds) else {
            return Ok(());
        };
        let given = self.translation_count(cmd, 2)?;
        let spanned = (bounds.end - base).div_ceil(1 << log_page) as usize;
        ensure!(
            self.free || spanned <= given,
            BadParameter,
            "the key spans {spanned} pages, but has {given} translations"
        );
        let implied = if create_mkey_in::pg_access.is_set(cmd.input) {
            0
        } else {
            MTT_READ | MTT_WRITE
        };
        for entry in cmd.list(create_mkey_in::SIZE, given, 8)?.take(spanned) {
            let entry = be64(entry, 0);
            check_translation(entry, log_page).map_err(bad_parameter)?;
            self.mtts.push(entry | implied);
        }
        Ok(())
    }
}

impl MkeyTable {
    fn parse_ksm_entries(&self, cmd: &Command, mkey: &mut Mkey, caps: &Caps) -> CommandResult {
        ensure!(
            caps.has(general::fixed_buffer_size),
            BadParameter,
            "this card has no KSM keys"
        );
        ensure!(
            !create_mkey_in::pg_access.is_set(cmd.input),
            BadParameter,
            "KSM entries have no rights, so pg_access must be clear"
        );
        let list = cmd.list(
            create_mkey_in::SIZE,
            mkey.translation_count(cmd, 1)?,
            KSM_ENTRY_SIZE,
        )?;
        mkey.ksm_entries = list
            .map(KsmEntry::parse)
            .collect::<Result<_, _>>()
            .map_err(bad_parameter)?;
        let ksm_entry = |page| mkey.ksm_entries.get(page).copied().unwrap_or_default();
        self.check_ksm_entries(mkey, ksm_entry, true)
            .map_err(bad_parameter)
    }

    fn check_crossing(&self, mkey: &Mkey, caps: &Caps) -> CommandResult {
        let context = &mkey.context;
        ensure!(
            caps.has(general::crossing_vhca_mkey),
            BadParameter,
            "this card has no crossing keys"
        );
        let (target, own) = (
            mkc::crossing_target_vhca_id.get(context),
            caps.general(general::vhca_id),
        );
        ensure!(
            target == own,
            BadParameter,
            "it crosses to vhca_id {target:#x}, and this function's is {own:#x}"
        );
        ensure!(
            mkey.bounds.as_ref().is_some_and(|bounds| bounds.start == 0),
            BadParameter,
            "a crossing key must start at 0, and have a length"
        );
        ensure!(
            !mkey.free && !mkc::umr_en.is_set(context),
            BadParameter,
            "a crossing key can be neither free nor changed by UMR"
        );
        let key = mkc::translations_octword_size.get(context);
        let crossed = self.valid(key);
        ensure!(
            crossed.is_some(),
            BadResource,
            "the crossed key {key:#x} is not valid"
        );
        if !crossed.is_some_and(Mkey::is_ksm) {
            return Err(not_modelled("crossing to a key that is not KSM".into()));
        }
        Ok(())
    }

    /// Executes CREATE_MKEY.
    pub fn create(
        &mut self,
        cmd: &mut Command,
        caps: &Caps,
        registry: &mut Registry,
        icm: &SwIcm,
    ) -> CommandResult {
        let context = &cmd.input[create_mkey_in::ctx..];
        Mkey::check(context).map_err(bad_parameter)?;
        check_ordering(cmd, context, caps)?;
        let mut mkey = Mkey::new(array(context, 0));
        let mode = access_mode(context);
        let mut icm_object = None;
        match mode {
            ACCESS_MODE_PA => {}
            ACCESS_MODE_SW_ICM => {
                ensure!(
                    !mkc::length64.is_set(context) && !mkc::umr_en.is_set(context),
                    BadParameter,
                    "a key for SW_ICM can have neither length64 nor umr_en"
                );
                let range = range_at(mkc::start_addr.get64(context), mkc::len.get64(context));
                icm_object = Some((ObjectType::SwIcm, icm.require_object(&range)?));
            }
            ACCESS_MODE_MTT => mkey.parse_mtts(cmd)?,
            ACCESS_MODE_KSM => self.parse_ksm_entries(cmd, &mut mkey, caps)?,
            ACCESS_MODE_CROSSING => self.check_crossing(&mkey, caps)?,
            _ => return Err(not_modelled(format!("access mode {mode}"))),
        }
        ensure!(
            mode == ACCESS_MODE_CROSSING || !mkc::crossing_target_vhca_id.is_set(context),
            BadParameter,
            "only a crossing key has a target function"
        );
        if create_mkey_in::data_direct.is_set(cmd.input) {
            ensure!(
                caps.has(general::data_direct),
                BadParameter,
                "this card has no Data-Direct"
            );
            ensure!(
                mode == ACCESS_MODE_PA,
                BadParameter,
                "only a physical key can have data_direct"
            );
            mkey.backing = Backing::Direct;
        }
        let mut dependencies = mkey.dependencies();
        dependencies.extend(icm_object);
        let index = registry.create(cmd, ObjectType::Mkey, &dependencies, caps)?;
        self.0.insert(index, mkey);
        Ok(())
    }
}

pub fn query_special_contexts(cmd: &mut Command, caps: &Caps) -> CommandResult {
    query_special_contexts_out::resd_lkey.set(cmd.output, RESERVED_LKEY);
    if caps.has(general::null_mkey) {
        query_special_contexts_out::null_mkey.set(cmd.output, NULL_MKEY);
    }
    if caps.has(general::dump_fill_mkey) {
        query_special_contexts_out::dump_fill_mkey.set(cmd.output, DUMP_FILL_MKEY);
    }
    if caps.has(general::terminate_scatter_list_mkey) {
        query_special_contexts_out::terminate_scatter_list_mkey
            .set(cmd.output, TERMINATE_SCATTER_LIST_MKEY);
    }
    Ok(())
}
