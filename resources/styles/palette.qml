<!DOCTYPE qgis>
<qgis version="3.22.0" styleCategories="Symbology">
  <pipe>
    <rasterrenderer type="paletted" band="{{ band }}" opacity="1" alphaBand="-1">
      <colorPalette>
        {% for value, colour, alpha, label in entries %}
        <paletteEntry value="{{ value }}" color="{{ colour }}" alpha="{{ alpha }}" label="{{ label }}"/>
        {% endfor %}
      </colorPalette>
    </rasterrenderer>
  </pipe>
</qgis>
