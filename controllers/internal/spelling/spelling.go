// Package spelling finds the key that a user meant to type. It knows no key of its own.
package spelling

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Closest returns the known word that is nearest to a typed one, or "" if none is near. Case and separators do not
// count as differences.
func Closest(typed string, known ...string) (closest string) {
	typedLength, nearest := plainLength(typed), 0
	for _, word := range known {
		// Every annotation of every volume comes here, and its length alone rules out nearly all.
		length := plainLength(word)
		allowed := min(length/3, 3)
		if max(typedLength-length, length-typedLength) > allowed {
			continue
		}
		distance := levenshtein.ComputeDistance(normalize(typed), normalize(word))
		if distance <= allowed && (closest == "" || distance < nearest) {
			closest, nearest = word, distance
		}
	}
	return closest
}

func isSeparator(r rune) bool { return r == '-' || r == '_' || r == '.' || r == ' ' }

// plainLength counts the characters that normalize keeps.
func plainLength(word string) (length int) {
	for _, r := range word {
		if !isSeparator(r) {
			length++
		}
	}
	return length
}

func normalize(word string) string {
	return strings.Map(func(r rune) rune {
		if isSeparator(r) {
			return -1
		}
		return r
	}, strings.ToLower(word))
}
