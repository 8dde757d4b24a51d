package pgjournal

import (
	"strconv"
	"strings"
)

// bulk is a statement over any number of items, which it sees as a table u with
// their fields and their numbers n, from 1.
type bulk[T any] struct {
	fields []field[T]
	// Several items go as one array for each field. That costs a lone item about as
	// much as the rest of its statement, so it has a form without arrays.
	one, many string
}

// field is a column of u.
type field[T any] struct {
	name, sqlType string
	one           func(T) any
	many          func([]T) any
}

func fieldOf[T, V any](name, sqlType string, value func(T) V) field[T] {
	return field[T]{name, sqlType, func(item T) any { return value(item) }, func(items []T) any { return column(items, value) }}
}

// newBulk returns the statement sql, in which $ITEMS stands for u.
func newBulk[T any](sql string, fields ...field[T]) *bulk[T] {
	var names, values []string
	for i, f := range fields {
		names, values = append(names, f.name), append(values, "$"+strconv.Itoa(i+1)+"::"+f.sqlType)
	}
	alias := " u (" + strings.Join(names, ", ") + ", n)"
	return &bulk[T]{
		fields: fields,
		one:    strings.Replace(sql, "$ITEMS", "(SELECT "+strings.Join(values, ", ")+", 1::bigint)"+alias, 1),
		many:   strings.Replace(sql, "$ITEMS", "unnest("+strings.Join(values, "[], ")+"[]) WITH ORDINALITY"+alias, 1),
	}
}

func (b *bulk[T]) of(items ...T) statement {
	if len(items) == 1 {
		return command(b.one, column(b.fields, func(f field[T]) any { return f.one(items[0]) })...)
	}
	return command(b.many, column(b.fields, func(f field[T]) any { return f.many(items) })...)
}

// column returns one value of each item.
func column[T, V any](items []T, value func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return values
}
