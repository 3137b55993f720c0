//! One row an access. Numbers are signed, because Spark reads no unsigned ones.

use std::sync::Arc;

use hmtt_annotate::{Catalogue, Trust};
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use crate::column::{Column, EMPTY, Kind, Texts};
use crate::{Columns, Job, Result, Stream};

const ROWS_A_GROUP: usize = 1 << 17;

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let columns = job.options.columns.clone().unwrap_or_default();
    let mut file = SerializedFileWriter::new(out, schema(&columns)?, properties(&columns))?;
    let mut buffers: Vec<_> = columns.iter().map(Buffer::new).collect();
    let mut flush = |buffers: &mut [Buffer]| -> Result<()> {
        let mut group = file.next_row_group()?;
        for buffer in buffers {
            let mut chunk = group.next_column()?.expect("the schema has a field for each buffer");
            buffer.drain(job.trace.catalogue(), &mut chunk)?;
            chunk.close()?;
        }
        group.close()?;
        Ok(())
    };
    let mut rows = Vec::new();
    let trust = job.visit(columns.needs(), |batch| {
        let mut rest = crate::spell(batch, &mut rows);
        while !rest.is_empty() {
            let (fitting, later) =
                rest.split_at(rest.len().min(ROWS_A_GROUP - buffers[0].cells.len()));
            for buffer in &mut buffers {
                (buffer.column.cells)(job.trace, fitting, &mut buffer.cells);
            }
            if buffers[0].cells.len() == ROWS_A_GROUP {
                flush(&mut buffers)?;
            }
            rest = later;
        }
        Ok(())
    })?;
    if !buffers[0].cells.is_empty() {
        flush(&mut buffers)?;
    }
    file.append_key_value_metadata(KeyValue::new("hmtt.trust".into(), crate::trust_json(&trust)));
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

/// One column of the row group being gathered.
struct Buffer {
    column: &'static Column,
    cells: Vec<u64>,
    texts: Option<Texts<ByteArray>>,
}

impl Buffer {
    fn new(column: &'static Column) -> Self {
        let texts = match column.kind {
            Kind::Text(namer) => Some(Texts::new(namer, |text| text.into_bytes().into())),
            Kind::Number | Kind::Address => None,
        };
        Self { column, cells: Vec::new(), texts }
    }

    fn drain(&mut self, catalogue: &Catalogue, chunk: &mut SerializedColumnWriter) -> Result<()> {
        let present: Vec<i16> = self.cells.iter().map(|cell| i16::from(*cell != EMPTY)).collect();
        let cells = self.cells.drain(..).filter(|cell| *cell != EMPTY);
        if let Some(texts) = &mut self.texts {
            let values: Vec<_> = cells.map(|key| texts.get(catalogue, key).clone()).collect();
            chunk.typed::<ByteArrayType>().write_batch(&values, Some(&present), None)?;
        } else {
            let values: Vec<_> = cells.map(u64::cast_signed).collect();
            chunk.typed::<Int64Type>().write_batch(&values, Some(&present), None)?;
        }
        Ok(())
    }
}
