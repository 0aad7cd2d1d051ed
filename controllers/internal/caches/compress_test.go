package caches

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
	"github.com/volumecontrollermanager/volume-controller-manager/test/seeded"
)

func TestWhatWasCompressedOutlastsItsDictionary(t *testing.T) {
	seeded.Check(t, 300, func(t *rapid.T) {
		// Objects are made of the same few parts, of which some are larger than a dictionary can be.
		parts := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 100), 1, 5).Draw(t, "parts")
		parts = append(parts, bytes.Repeat(parts[0], 1000))
		c := compressor{}
		c.compress(parts[0])
		c.count = dictionaryLifetime - 2

		var objects [][]byte
		var results []compressed
		for range 2 * dictionarySamples {
			chosen := rapid.SliceOfN(rapid.IntRange(0, len(parts)-1), 0, 6).Draw(t, "chosen")
			var object []byte
			for _, i := range chosen {
				object = append(object, parts[i]...)
			}
			objects = append(objects, object)
			results = append(results, c.compress(slices.Clone(object)))
		}
		for i, result := range results {
			if got, err := result.decompress(); err != nil || !bytes.Equal(got, objects[i]) {
				t.Fatalf("object %d of %d bytes came back with %d: %v", i, len(objects[i]), len(got), err)
			}
		}
	})
}

func TestSimilarVolumesShrink(t *testing.T) {
	var c compressor
	for i := range 2 * dictionaryLifetime {
		data := h.Must(h.NewVolume(fmt.Sprint("pv-", i), h.CSI(h.EBSDriver, h.EBSVolumeID(i))).Marshal())(t)
		if got := len(c.compress(data).data); got > len(data)/2 {
			t.Fatalf("volume %d has gone from %d bytes to %d", i, len(data), got)
		}
	}
}
