//! `devices`: what there is to run on, and why a GPU is not among it.

use anyhow::Result;
use megenginelite_engine::{Description, survey};
use serde_json::json;

use crate::text::{say, say_json, say_table};

pub fn devices(json: bool) -> Result<()> {
    let survey = survey();
    if json {
        let entry = |Description { id, name, arch }| json!({"id": id.to_string(), "name": name, "arch": arch});
        return Ok(say_json(&survey.devices.into_iter().map(entry).collect())?);
    }
    let row = |Description { id, name, arch }| [id.to_string(), arch, name];
    say_table(["device", "arch", "name"], survey.devices.into_iter().map(row))?;
    for reason in survey.notes {
        say("")?;
        reason.lines().try_for_each(say)?;
    }
    Ok(())
}
