//! The LAG demux table, which sends a frame from port 2 back to the second function.
//!
//! For other frames it is an empty table whose misses go to `lag_master_next_table_id`, and so it
//! is kept as one. These commands stand in front of those for ordinary tables.

use super::steering::Steering;
use crate::mlx5::caps::Caps;
use crate::mlx5::command::{Call, Outcome, ensure};
use crate::mlx5::lag::LagState;
use crate::mlx5::layout::{
    create_flow_table_in, flow_table_context as context, flow_table_in, modify_flow_table_in,
    object,
};
use crate::mlx5::registry::Registry;
use crate::options::Options;

/// The `op_mod` of CREATE_FLOW_TABLE.
const DEMUX: u32 = 1;
/// Bits of MODIFY_FLOW_TABLE's `modify_field_select`.
const SELECT_MISS: u32 = 1;
const SELECT_NEXT: u32 = 1 << 15;

/// The input with its context's next table in the place of an ordinary table's miss table.
fn as_ordinary(input: &[u8], at: usize) -> Outcome<Vec<u8>> {
    let mut input = input.to_vec();
    let table = &mut input[at..];
    ensure!(
        !context::table_miss_action.is_set(table) && !context::table_miss_id.is_set(table),
        BadParameter,
        "a demux table has a lag_master_next_table_id, not a miss table"
    );
    let next = context::lag_master_next_table_id.get(table);
    context::table_miss_action.set(table, (next != 0).into());
    context::table_miss_id.set(table, next);
    Ok(input)
}

fn check_ordinary(table: &[u8]) -> Outcome {
    ensure!(
        !context::lag_master_next_table_id.is_set(table),
        BadParameter,
        "only a demux table has a lag_master_next_table_id"
    );
    Ok(())
}

impl Steering {
    fn names_demux(&self, call: &Call) -> bool {
        self.demux == Some(flow_table_in::table_id.get(call.input))
    }

    pub fn create_table(
        &mut self,
        call: &mut Call,
        caps: &Caps,
        options: &Options,
        registry: &mut Registry,
        lag: &mut LagState,
    ) -> Outcome {
        if call.op_mod != DEMUX {
            check_ordinary(&call.input[create_flow_table_in::ctx..])?;
            return self.create_normal_table(call, caps, registry);
        }
        ensure!(
            lag.own_lag(caps, options)?.merged,
            BadSystemState,
            "a demux table needs a vport LAG"
        );
        ensure!(
            self.demux.is_none(),
            BadSystemState,
            "there already is a demux table"
        );
        self.create_normal_table(
            &mut Call {
                op_mod: 0,
                input: &as_ordinary(call.input, create_flow_table_in::ctx)?,
                output: call.output,
                ..*call
            },
            caps,
            registry,
        )?;
        self.demux = Some(object::id.get(call.output));
        Ok(())
    }

    pub fn modify_table(
        &mut self,
        call: &mut Call,
        caps: &Caps,
        registry: &mut Registry,
    ) -> Outcome {
        if !self.names_demux(call) {
            check_ordinary(&call.input[modify_flow_table_in::ctx..])?;
            return self.tables.modify(call, caps, registry);
        }
        ensure!(
            modify_flow_table_in::modify_field_select.get(call.input) == SELECT_NEXT,
            BadParameter,
            "only the lag_master_next_table_id of a demux table can change"
        );
        let mut input = as_ordinary(call.input, modify_flow_table_in::ctx)?;
        modify_flow_table_in::modify_field_select.set(&mut input, SELECT_MISS);
        self.tables.modify(
            &mut Call {
                input: &input,
                output: call.output,
                ..*call
            },
            caps,
            registry,
        )
    }

    pub fn destroy_table(
        &mut self,
        call: &mut Call,
        caps: &Caps,
        registry: &mut Registry,
        writes_pending: bool,
    ) -> Outcome {
        self.destroy_normal_table(call, caps, registry, writes_pending)?;
        if self.names_demux(call) {
            self.demux = None;
        }
        Ok(())
    }
}
