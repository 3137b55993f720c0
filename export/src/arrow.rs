//! One row an access, as an Arrow stream. Each batch has dictionaries of its own, so that neither
//! side must keep the names of earlier ones.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, Int64Array, RecordBatch};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema};
use hmtt_annotate::{Batch, Catalogue, Trace, Trust};
use rustc_hash::FxHashMap;
use serde_json::json;

use crate::column::{Column, Columns, EMPTY, Kind, Namer, Rows};
use crate::error::Result;
use crate::job::{Job, Stream, trust_json};
use crate::pipeline::{self, Chunk};

const NEVER_EMPTY: [&str; 3] = ["cycle", "time_ns", "paddr"];

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let (trace, columns) = (job.trace, &job.columns());
    let schema = &Arc::new(schema(columns));
    let mut writer = StreamWriter::try_new(&mut *out, schema)?;
    let new = || Part { trace, columns, schema, rows: Rows::default(), encoded: None };
    let trust = pipeline::run(trace, columns.needs(), new, |part| {
        Ok(part.encoded.take().map_or(Ok(()), |batch| writer.write(&batch))?)
    })?;
    writer.finish()?;
    // A stream has notes only at its start, so a second one follows. Readers stop before it.
    let note = HashMap::from([("hmtt.trust".into(), trust_json(&trust))]);
    StreamWriter::try_new(out, &Schema::empty().with_metadata(note))?.finish()?;
    Ok(trust)
}

fn schema(columns: &Columns) -> Schema {
    let may_be_empty = |column: &Column| !NEVER_EMPTY.contains(&column.name);
    let field = |column: &Column| {
        let text = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let of = if matches!(column.kind, Kind::Text(_)) { text } else { DataType::Int64 };
        Field::new(column.name, of, may_be_empty(column))
    };
    // Unless it is told otherwise, pandas makes floats of integers of which some are missing.
    let integers =
        columns.iter().filter(|it| !matches!(it.kind, Kind::Text(_)) && may_be_empty(it));
    let integers = integers.map(|Column { name, .. }| {
        json!({"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "Int64", "metadata": null})
    });
    let hint = json!({"index_columns": [], "columns": Vec::from_iter(integers)});
    Schema::new(Vec::from_iter(columns.iter().map(field)))
        .with_metadata(HashMap::from([("pandas".into(), hint.to_string())]))
}

struct Part<'a> {
    trace: &'a Trace,
    columns: &'a Columns,
    schema: &'a Arc<Schema>,
    rows: Rows,
    encoded: Option<RecordBatch>,
}

impl Chunk for Part<'_> {
    const SIZE: usize = 1 << 16;

    fn add(&mut self, batch: &Batch, positions: &[usize]) {
        self.rows.add(batch, positions, self.columns);
    }

    fn encode(&mut self) -> Result<()> {
        let array = |column: &Column| -> Result<ArrayRef> {
            let mut cells = Vec::new();
            (column.cells)(self.trace, &self.rows, 0..self.rows.count(), &mut cells);
            let present = BooleanBuffer::collect_bool(cells.len(), |row| cells[row] != EMPTY);
            let present = Some(NullBuffer::new(present)).filter(|it| it.null_count() > 0);
            if let Kind::Text(namer) = column.kind {
                return texts(&cells, present, namer, self.trace.catalogue());
            }
            let numbers = Vec::from_iter(cells.into_iter().map(u64::cast_signed));
            Ok(Arc::new(Int64Array::new(numbers.into(), present)))
        };
        let arrays = self.columns.iter().map(array).collect::<Result<_>>()?;
        self.encoded = Some(RecordBatch::try_new(self.schema.clone(), arrays)?);
        self.rows.clear();
        Ok(())
    }
}

fn texts(
    cells: &[u64],
    present: Option<NullBuffer>,
    namer: Namer,
    catalogue: &Catalogue,
) -> Result<ArrayRef> {
    // Two keys may have one text, which pandas allows only once.
    let (mut by_key, mut by_text) = (FxHashMap::default(), FxHashMap::default());
    let (mut dictionary, mut last) = (StringBuilder::new(), (EMPTY, 0));
    let places = cells.iter().map(|&key| {
        if key != last.0 && key != EMPTY {
            let place = by_key.entry(key).or_insert_with(|| {
                let next = by_text.len() as i32;
                *by_text.entry(namer(catalogue, key as usize)).or_insert_with_key(|text| {
                    dictionary.append_value(text);
                    next
                })
            });
            last = (key, *place);
        }
        last.1
    });
    let places = Int32Array::new(Vec::from_iter(places).into(), present);
    let dictionary: Arc<dyn Array> = Arc::new(dictionary.finish());
    Ok(Arc::new(DictionaryArray::try_new(places, dictionary)?))
}
