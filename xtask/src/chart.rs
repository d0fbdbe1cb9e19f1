//! Draws `docs/performance.svg` from the benchmark's figures in `docs/performance.json`.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{root, say};

const FIGURES: &str = "docs/performance.json";
const CHART: &str = "docs/performance.svg";

const WIDTH: usize = 720;
const ROW: usize = 26;
const TOP: usize = 44;
const LEFT: f64 = 110.0;
const LONGEST: f64 = 380.0;

pub fn write() -> Result<()> {
    fs::write(root().join(CHART), draw()?)?;
    say(format!("wrote {CHART}"));
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        draw()? == fs::read_to_string(root().join(CHART)).unwrap_or_default(),
        "{CHART} does not show {FIGURES}; run `cargo xtask chart` and commit it"
    );
    Ok(())
}

fn draw() -> Result<String> {
    let text = fs::read_to_string(root().join(FIGURES)).context(FIGURES)?;
    let cases: Vec<Value> = serde_json::from_str(&text).context(FIGURES)?;
    let ratios = cases.iter().filter_map(|case| case["ratio"].as_f64());
    let scale = LONGEST / ratios.fold(1.0, f64::max);
    let rows: Option<String> = (cases.iter().enumerate())
        .map(|(index, case)| row(case, TOP + index * ROW, scale))
        .collect();
    let rows =
        rows.with_context(|| format!("{FIGURES} is not what `cargo xtask bench --json` writes"))?;
    let (bottom, even) = (TOP + cases.len() * ROW, LEFT + scale);
    let (height, below) = (bottom + ROW, bottom + 16);
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">The peer's cost over smartnat's; longer is better</text>
{rows}<path d="M{even:.1} {TOP}V{bottom}" stroke="#222" stroke-dasharray="3"/>
<text x="{even:.1}" y="{below}" text-anchor="middle" fill="#555">even</text>
</svg>
"##
    ))
}

fn row(case: &Value, top: usize, scale: f64) -> Option<String> {
    let (name, unit) = (case["case"].as_str()?, case["unit"].as_str()?);
    let (ours, peer, ratio) = (
        case["ours"].as_f64()?,
        case["peer"].as_f64()?,
        case["ratio"].as_f64()?,
    );
    let (length, base) = (ratio * scale, top + 14);
    let (label, value) = (LEFT - 8.0, LEFT + length.max(scale) + 8.0);
    Some(format!(
        r##"<text x="{label}" y="{base}" text-anchor="end">{name}</text>
<rect x="{LEFT}" y="{top}" width="{length:.1}" height="19" fill="#3b7dd8"/>
<text x="{value:.1}" y="{base}">{ratio:.2} <tspan fill="#555">({ours:.0} against {peer:.0} {unit})</tspan></text>
"##
    ))
}
