package pgjournal

// The statements that change records. Each takes any number, and returns a row for
// each one that no other transaction got to first.

// progressArrays and progressNames are the arguments that progress returns.
const (
	progressArrays = `$1::bytea[], $2::text[], $3::bigint[], $4::bigint[], $5::float8[], $6::float8[], $7::float8[],
		$8::bytea[], $9::bytea[], $10::float8[], $11::smallint[], $12::smallint[]`
	progressNames = `id_key, state, attempts, token, next_attempt_at, lease_until, completed_at,
		owner, last_error, due_at, place, standing`
	progressValues = `u.state, u.attempts, u.token, u.next_attempt_at, nullif(u.lease_until, 'NaN'), nullif(u.completed_at, 'NaN'),
		u.owner, u.last_error, u.due_at, u.place, nullif(u.standing, -1)`
	progressColumns = `state, attempts, token, next_attempt_at, lease_until, completed_at, owner, last_error, due_at, place, standing`

	// atKey joins r to the row of u.id_key, if that is still at u.rev. Going by ctid
	// leaves the planner no way to start from the table.
	atKey = `LATERAL (SELECT ctid FROM eventjournal.records WHERE id_key = u.id_key OFFSET 0) located
		WHERE r.ctid = located.ctid AND (u.rev = '0' OR r.xmin = u.rev)`
)

func (j journalID) progress(changes []*change) []any {
	return []any{
		column(changes, func(c *change) []byte { return j.key(c.ID) }),
		column(changes, func(c *change) string { return string(c.State) }),
		column(changes, func(c *change) int64 { return c.Attempts }),
		column(changes, func(c *change) int64 { return c.Token }),
		column(changes, func(c *change) float64 { return c.NextAttemptAt }),
		column(changes, func(c *change) float64 { return optionalTime(c.LeaseUntil, c.HasLeaseUntil) }),
		column(changes, func(c *change) float64 { return optionalTime(c.CompletedAt, c.HasCompletedAt) }),
		column(changes, func(c *change) []byte { return optionalBytes(c.Owner, c.HasOwner) }),
		column(changes, func(c *change) []byte { return optionalBytes(c.LastError, c.HasLastError) }),
		column(changes, (*change).DueAt),
		column(changes, (*change).place),
		column(changes, (*change).standing),
	}
}

// insertRecords returns each record's seq and revision.
func (j journalID) insertRecords(changes []*change) statement {
	return command(`
		INSERT INTO eventjournal.records (journal, id_key, `+progressColumns+`, line_at,
			seq, id, idempotency_key, type, partition_key, channel, occurred_at, envelope, extra,
			dedupe_key, dedupe_rank, lane, type_lane, scope_lane, line)
		SELECT $28::bigint, u.id_key, `+progressValues+`, CASE u.standing WHEN 2 THEN u.due_at ELSE u.occurred_at END,
			seq, id, idempotency_key, type, partition_key, channel, occurred_at, envelope, extra,
			dedupe_key, CASE WHEN first THEN 0 ELSE seq END, lane, type_lane, scope_lane, line
		FROM unnest(`+progressArrays+`,
			$13::bigint[], $14::bytea[], $15::bytea[], $16::bytea[], $17::bytea[], $18::bytea[], $19::float8[], $20::bytea[], $21::bytea[],
			$22::bytea[], $23::boolean[], $24::bytea[], $25::bytea[], $26::bytea[], $27::bytea[]
		) u (`+progressNames+`,
			seq, id, idempotency_key, type, partition_key, channel, occurred_at, envelope, extra,
			dedupe_key, first, lane, type_lane, scope_lane, line)
		ON CONFLICT DO NOTHING RETURNING seq, xmin`,
		append(j.progress(changes),
			column(changes, func(c *change) int64 { return c.Seq }),
			column(changes, func(c *change) []byte { return []byte(c.ID) }),
			column(changes, func(c *change) []byte { return []byte(c.Key) }),
			column(changes, func(c *change) []byte { return []byte(c.Type) }),
			column(changes, func(c *change) []byte { return []byte(c.Partition) }),
			column(changes, func(c *change) []byte { return optionalBytes(c.Channel, c.HasChannel) }),
			column(changes, func(c *change) float64 { return c.OccurredAt }),
			column(changes, func(c *change) []byte { return []byte(c.Envelope) }),
			column(changes, func(c *change) []byte { return []byte(c.Extra) }),
			column(changes, func(c *change) []byte { return j.key(c.Key) }),
			column(changes, func(c *change) bool { return c.first }),
			column(changes, func(c *change) []byte { return j.lane(channelOf(c.Record)) }),
			column(changes, func(c *change) []byte { return j.typeLane(channelOf(c.Record), c.Type) }),
			column(changes, func(c *change) []byte { return j.scopeLane(channelOf(c.Record), c.ID) }),
			column(changes, func(c *change) []byte { return j.line(c.Record) }),
			int64(j))...)
}

// updateRecords returns each change's number, from 1, and the record's revision. A
// record stops holding its line when it is finished or may become dormant.
func (j journalID) updateRecords(changes []*change) statement {
	return command(`
		UPDATE eventjournal.records r SET (`+progressColumns+`) = (`+progressValues+`),
			line_at = CASE u.standing WHEN 2 THEN u.due_at ELSE r.occurred_at END,
			holds = r.holds AND u.place <> 3 AND u.token > 0
		FROM unnest(`+progressArrays+`, $13::xid[]) WITH ORDINALITY u (`+progressNames+`, rev, n), `+atKey+`
		RETURNING u.n, r.xmin`,
		append(j.progress(changes), column(changes, func(c *change) revision { return c.rev }))...)
}

func (j journalID) deleteRecords(changes []*change) statement {
	return command(`DELETE FROM eventjournal.records r USING unnest($1::bytea[], $2::xid[]) u (id_key, rev), `+atKey+` RETURNING 1`,
		column(changes, func(c *change) []byte { return j.key(c.ID) }),
		column(changes, func(c *change) revision { return c.rev }))
}
