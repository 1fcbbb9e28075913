"""What generative inpainters are asked to paint."""

REMOVE = "empty glacier ice and cold water seen straight down from a drone, no animals, sharp photo"
REPLACE = "a small open boat seen straight down from a drone, sharp photo"
UNWANTED = "seal, animal, text, watermark, drawing, blur"

ENVIRONMENTS = {
    name: f"{scene}, no people or animals, realistic sharp photo"
    for name, scene in {
        "forest": "a dense green forest with leaf litter between the trees",
        "mountain": "steep alpine slopes with scree and ridges",
        "beach": "a sandy beach where small waves run out",
        "city": "city streets, pavements and rooftops",
        "desert": "wind-rippled dunes in a dry desert",
        "countryside": "fields, hedges and a farm track",
        "garden": "a tended garden with a lawn and flower beds",
        "winter": "a landscape under fresh snow",
        "tropical": "palms and lush plants beside a turquoise lagoon",
        "rocky": "bare grey boulders and broken rock",
        "sunset": "open land in the low orange light of sunset",
        "cloudy": "open land under a heavy overcast sky",
        "office": "an office with desks, chairs and carpet",
        "indoor": "a living room with furniture and a wooden floor",
        "studio": "a plain, evenly lit studio backdrop",
    }.items()
}
