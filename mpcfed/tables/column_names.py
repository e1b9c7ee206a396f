"""What a column's name suggests. A draft weighs that against the column's values."""

import re

from mpcfed.tables.names import name_key

_ID = r"(id|nbr|nr|no|num|number|nummer|key)"
_PERSON = (
    r"(patient|pat|pt|person|citizen|borger|subject|participant|client|customer|user|record"
    r"|member|resident|respondent|doctor|physician|surgeon|nurse|læge)"
)
_QUANTITY = re.compile(
    r"\b(age|alder|years?|år|months?|weeks?|days?|dage|hours?|minutes?|seconds?|time|timestamp"
    r"|date|dato|duration|length|height|højde|weight|vægt|bmi|dose|level|score|rate|ratio|share"
    r"|percent|pct|mean|average|avg|median|total|sum|count|antal|amount|beløb|costs?|price|pris"
    r"|charges?|paid|income|indkomst|salary|budget|revenue|population|people|inhabitants"
    r"|indbyggere|size|area|distance|volume|density|pressure|temperature|temp|glucose|pulse|load"
    r"|cop(y|ies)|cells?|platelets?|steps|kg|mg|cm|mm|ml|km|mmhg|dkk|usd|eur)\b|^(n|num|number) "
    r"|^(19|20)\d\d([a-z]\d+)?$"  # a figure for each year or quarter
)
_DIAGNOSIS = re.compile(r"\b(icd\w*|diag(nos[ie]s?)?\d*|dx\d*)\b")
_CODE_SYSTEM = re.compile(
    r"\b(zip\d?|postal|post ?(nr|nummer)|plz|fips|atc|snomed|sctid|loinc|cpt\d?|hcpcs|drg|ndc"
    r"|rxnorm|rxcui|icpc\d?|sks|nace|naics|isco|kommune ?(nr|nummer)?|municipality|county"
    r"|procedure|\w*[ck]ode\d*)\b"
)


class ColumnName:
    def __init__(self, name: str) -> None:
        self._words = " ".join(re.findall(r"[^\W_]+", name_key(name)))

    def _is(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self._words))

    @property
    def suggests_more_than_a_number(self) -> bool:
        personal = self.of_an_identifier or self.of_an_identifier_or_a_fact or self.of_a_person
        keyed = self.of_a_code or self.of_a_numbering or self.ends_in_id
        return personal or keyed or self.of_a_place

    @property
    def of_a_quantity(self) -> bool:
        """As `age`, `zip_population` and `number_diagnoses` are, but not `age_code`."""
        return bool(_QUANTITY.search(self._words)) and not self._is(r"(.* )?id|.*[ck]ode")

    @property
    def of_a_diagnosis(self) -> bool:
        return bool(_DIAGNOSIS.search(self._words)) and not self.of_a_quantity

    @property
    def of_a_code_system(self) -> bool:
        named = _CODE_SYSTEM.search(self._words) and not self._is(r".*(electrode|cathode)")
        return self.of_a_diagnosis or (bool(named) and not self.of_a_quantity)

    @property
    def of_a_code(self) -> bool:
        return self.of_a_code_system or self._is(r"(.* )?id")

    @property
    def of_a_place(self) -> bool:
        return self._is(
            r"region|district|parish|sogn|town|city|state|hospital|sygehus|shak|clinic|site|centre"
            r"|center|department|afdeling|ward|school|facility"
        )

    @property
    def of_an_identifier(self) -> bool:
        """As `patient_id` and `surname` are."""
        return self._is(
            rf"{_PERSON} ?({_ID}|name|navn)|(cpr|ssn|mrn|nhs|phone|telefon) ?{_ID}|id|uuid"
            r"|(first|last|full|sur|for|efter) ?(name|navn)|unnamed 0|index level 0"
        )

    @property
    def of_an_identifier_or_a_fact(self) -> bool:
        """As `phone` and `cpr` are: they can also say whether someone has one, or was given it."""
        return self._is(r"cpr|ssn|mrn|nhs|phone|telefon|e ?mail|address|adresse|name|navn")

    @property
    def of_a_person(self) -> bool:
        return self._is(_PERSON)

    @property
    def of_a_numbering(self) -> bool:
        """As `visit_nr` and `index` are."""
        return self._is(rf"(.* )?{_ID}|index|account|encounter|npi") and not self.of_a_quantity

    @property
    def ends_in_id(self) -> bool:
        """As `visitid` does. `lipid` and `uric_acid` do not count."""
        return self._is(r".*id") and not self._is(r".*(acid|lipid|fluid|liquid|solid|aid|oid| tid)")
