package caches

import "k8s.io/apimachinery/pkg/util/sets"

// Indexes gives a record's value for each index. A record is left out of an index in which its value is empty.
type Indexes[T Record] map[string]func(T) string

// index finds records by a value. Most values belong to one record, so a value gets a set only with its second.
type index[T Record] struct {
	valueOf func(T) string
	// A value is in at most one of these.
	single   map[string]T
	multiple map[string]sets.Set[T]
}

func newIndex[T Record](valueOf func(T) string) *index[T] {
	return &index[T]{valueOf: valueOf, single: map[string]T{}, multiple: map[string]sets.Set[T]{}}
}

func (x *index[T]) add(record T) {
	value := x.valueOf(record)
	switch first, hasFirst := x.single[value]; {
	case value == "":
	case hasFirst:
		delete(x.single, value)
		x.multiple[value] = sets.New(first, record)
	case x.multiple[value] != nil:
		x.multiple[value].Insert(record)
	default:
		x.single[value] = record
	}
}

// remove takes a record that was added.
func (x *index[T]) remove(record T) {
	value := x.valueOf(record)
	delete(x.single, value)
	delete(x.multiple[value], record)
	if len(x.multiple[value]) == 0 {
		delete(x.multiple, value)
	}
}

// find returns a new slice.
func (x *index[T]) find(value string) []T {
	if record, ok := x.single[value]; ok {
		return []T{record}
	}
	return x.multiple[value].UnsortedList()
}
