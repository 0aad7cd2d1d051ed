package caches

import (
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
)

// Of every 1,000 objects, the first 4 become the dictionary. So it follows the cluster as its objects change. An old
// one stays in memory for as long as an object needs it, which is why it has so few.
const (
	dictionaryLifetime = 1000
	dictionarySamples  = 4
)

// compressor compresses encoded objects of one kind. One object alone hardly shrinks, but it has most of its bytes in
// common with the others, so some of those are its dictionary. The zero compressor is ready.
type compressor struct {
	mu      sync.Mutex
	count   int
	samples []byte
	// encoder and decoder are the same dictionary. Encoding adds a large table to it, which no record should keep.
	encoder, decoder *s2.Dict
}

// compressed is an object from a compressor. Its zero value is empty.
type compressed struct {
	data       []byte
	dictionary *s2.Dict
}

func (c *compressor) compress(data []byte) compressed {
	encoder, decoder := c.dictionaryFor(data)
	// Encode's result has room for the worst case, and its clone does not.
	return compressed{data: slices.Clone(encoder.Encode(nil, data)), dictionary: decoder}
}

func (c *compressor) dictionaryFor(data []byte) (encoder, decoder *s2.Dict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == 0 {
		c.samples = make([]byte, s2.MinDictSize) // MakeDict refuses fewer bytes.
	}
	if c.count < dictionarySamples {
		c.samples = slices.Concat(c.samples, data)
		c.encoder = s2.MakeDict(c.samples, nil)
		c.decoder = s2.NewDict(c.encoder.Bytes())
	}
	c.count = (c.count + 1) % dictionaryLifetime
	return c.encoder, c.decoder
}

func (c compressed) decompress() ([]byte, error) {
	if c.dictionary == nil {
		return nil, nil
	}
	return c.dictionary.Decode(nil, c.data)
}
