//! Lays text out for a terminal of 80 columns.

use std::fmt::Write;

use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use smartnat_api::field::escape;

use crate::text::escape_lines;

pub const WIDTH: u16 = 80;

/// Subjects on the left, and wrapped text in the last column.
pub fn notes<const N: usize>(rows: impl IntoIterator<Item = impl Into<[String; N]>>) -> String {
    let mut table = plain_table();
    // Before the layout, which must see the text at its final width.
    let escaped = |row: [String; N]| row.map(|cell| escape_lines(&cell).into_owned());
    table.add_rows(rows.into_iter().map(Into::into).map(escaped));
    let widths = table.column_max_content_widths();
    for (index, column) in table.column_iter_mut().enumerate() {
        let is_last = index + 1 == N;
        column.set_padding((0, if is_last { 0 } else { 2 }));
        if !is_last && widths[index] <= WIDTH / 4 {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt()
}

pub fn plain_table() -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH);
    table
}

/// Columns that never wrap, so that addresses stay whole for grep. Those from
/// `first_number` on are aligned to the right.
pub fn columns<const N: usize>(rows: &[[String; N]], first_number: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let mut text = String::new();
    for row in rows {
        for (index, (cell, width)) in row.iter().zip(widths).enumerate() {
            let _ = match index < first_number {
                true => write!(text, "{cell:<width$}  "),
                false => write!(text, "{cell:>width$}  "),
            };
        }
        text.truncate(text.trim_end().len());
        text.push('\n');
    }
    text
}

/// Any text as one line of [`columns`], with a dash for none.
pub fn cell(text: &str) -> String {
    match text {
        "" => "-".into(),
        text => escape(text).into(),
    }
}

/// The parts that are not empty, with a blank line between them.
pub fn sections<const N: usize>(parts: [String; N]) -> String {
    let parts = parts.iter().map(|part| part.trim_end());
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    parts.join("\n\n") + "\n"
}

/// At most five characters.
pub fn abbreviate(mut count: u64) -> String {
    let mut unit = "";
    for larger in ["k", "M", "G", "T", "P", "E"] {
        if count >= 10_000 {
            (count, unit) = (count / 1000, larger);
        }
    }
    format!("{count}{unit}")
}
