//! Tables without borders.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};

use super::output::Output;
use crate::text::printable;

pub struct Table {
    table: comfy_table::Table,
    right_aligned: Vec<bool>,
}

impl Table {
    /// A heading that starts with `>` is aligned to the right. With all of them empty, none is shown.
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let headings: Vec<_> = headings.into_iter().map(|heading| heading.as_ref().to_owned()).collect();
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        let titles: Vec<_> =
            headings.iter().map(|heading| printable(heading.trim_start_matches('>'))).collect();
        if titles.iter().any(|title| !title.is_empty()) {
            table.set_header(titles);
        }
        Self { table, right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.table
            .add_row(cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect::<Vec<_>>());
    }

    /// On a terminal, the widest columns of text wrap to fit.
    pub fn print(mut self, out: &mut Output, indent: usize) {
        const NEVER_WRAPPED: u16 = 24;
        let widths = self.table.column_max_content_widths();
        for ((column, is_right), width) in self.table.column_iter_mut().zip(self.right_aligned).zip(widths) {
            column.set_padding((0, 2));
            column.set_cell_alignment(if is_right { CellAlignment::Right } else { CellAlignment::Left });
            if width == 0 {
                column.set_constraint(ColumnConstraint::Hidden);
            } else if width <= NEVER_WRAPPED {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if let Some(width) = out.width {
            self.table
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_width((width + 2 - indent) as u16);
        }
        for line in self.table.lines() {
            out.line(format_args!("{:indent$}{}", "", line.trim_end()));
        }
    }
}

/// Lays out the cells of one row of a table.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { [$($cell.to_string()),*] };
}
pub(super) use cells;
