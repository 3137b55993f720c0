//! One row an access. Numbers are signed, because Spark reads no unsigned ones.

use std::sync::Arc;

use bytes::Bytes;
use hmtt_annotate::{Batch, Trace, Trust};
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::column::writer::{ColumnCloseResult, get_column_writer, get_typed_column_writer_mut};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{SchemaDescriptor, Type};

use crate::column::{Column, Columns, EMPTY, Kind, Rows, Texts};
use crate::error::Result;
use crate::job::{Job, Stream, trust_json};
use crate::pipeline::{self, Chunk};

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let (trace, columns) = (job.trace, &job.columns());
    let mut file = SerializedFileWriter::new(out, schema(columns)?, properties(columns))?;
    let (schema, properties) = (&file.schema_descr().clone(), &file.properties().clone());
    let texts = |column: &Column| match column.kind {
        Kind::Text(namer) => Some(Texts::new(namer, |text| ByteArray::from(text.into_bytes()))),
        Kind::Number | Kind::Address => None,
    };
    let new = || RowGroup {
        trace,
        columns,
        schema,
        properties,
        rows: Rows::default(),
        texts: columns.iter().map(texts).collect(),
        encoded: Vec::new(),
    };
    let trust = pipeline::run(trace, columns.needs(), new, |group| {
        let mut writer = file.next_row_group()?;
        for (bytes, description) in group.encoded.drain(..) {
            writer.append_column(&bytes, description)?;
        }
        writer.close()?;
        Ok(())
    })?;
    file.append_key_value_metadata(KeyValue::new("hmtt.trust".into(), trust_json(&trust)));
    file.close()?;
    Ok(trust)
}

fn schema(columns: &Columns) -> Result<Arc<Type>> {
    let field = |column: &Column| {
        let (physical, logical) = match column.kind {
            Kind::Number | Kind::Address => (Physical::INT64, None),
            Kind::Text(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let field = Type::primitive_type_builder(column.name, physical).with_logical_type(logical);
        field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    };
    let fields = columns.iter().map(field).collect::<Result<_, _>>()?;
    Ok(Arc::new(Type::group_type_builder("access").with_fields(fields).build()?))
}

fn properties(columns: &Columns) -> Arc<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk);
    for column in columns.iter() {
        let path = || column.name.into();
        properties = match column.kind {
            Kind::Text(_) => {
                properties.set_column_statistics_enabled(path(), EnabledStatistics::None)
            }
            Kind::Number | Kind::Address => properties
                .set_column_dictionary_enabled(path(), false)
                .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED),
        };
    }
    Arc::new(properties.build())
}

struct RowGroup<'a> {
    trace: &'a Trace,
    columns: &'a Columns,
    schema: &'a SchemaDescriptor,
    properties: &'a Arc<WriterProperties>,
    rows: Rows,
    /// Both by column.
    texts: Vec<Option<Texts<ByteArray>>>,
    encoded: Vec<(Bytes, ColumnCloseResult)>,
}

impl Chunk for RowGroup<'_> {
    const SIZE: usize = 1 << 17;

    fn add(&mut self, batch: &Batch, positions: &[usize]) {
        self.rows.add(batch, positions, self.columns);
    }

    fn encode(&mut self) -> Result<()> {
        let (mut cells, catalogue) = (Vec::new(), self.trace.catalogue());
        for (number, (column, texts)) in self.columns.iter().zip(&mut self.texts).enumerate() {
            (column.cells)(self.trace, &self.rows, 0..self.rows.count(), &mut cells);
            let present: Vec<i16> = cells.iter().map(|cell| i16::from(*cell != EMPTY)).collect();
            let cells = cells.drain(..).filter(|cell| *cell != EMPTY);
            let mut bytes = TrackedWrite::new(Vec::new());
            let pages = Box::new(SerializedPageWriter::new(&mut bytes));
            let mut writer =
                get_column_writer(self.schema.column(number), self.properties.clone(), pages);
            if let Some(texts) = texts {
                let values: Vec<_> = cells.map(|key| texts.get(catalogue, key).clone()).collect();
                let typed = get_typed_column_writer_mut::<ByteArrayType>(&mut writer);
                typed.write_batch(&values, Some(&present), None)?;
            } else {
                let values: Vec<_> = cells.map(u64::cast_signed).collect();
                let typed = get_typed_column_writer_mut::<Int64Type>(&mut writer);
                typed.write_batch(&values, Some(&present), None)?;
            }
            let description = writer.close()?;
            self.encoded.push((bytes.into_inner()?.into(), description));
        }
        self.rows.clear();
        Ok(())
    }
}
